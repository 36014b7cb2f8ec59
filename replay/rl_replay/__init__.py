"""Frame shards and the priority index. Together they sample exactly as one buffer would."""

from rl_replay.index import PriorityIndex
from rl_replay.shard import Shard
from rl_replay.sharded import ShardedReplay
from rl_replay.streams import Streams
from rl_replay.windows import WindowedStreams

__all__ = ["PriorityIndex", "Shard", "ShardedReplay", "Streams", "WindowedStreams"]
