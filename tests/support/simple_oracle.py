"""SimPLe's model loss and Adafactor in float64, written from their descriptions alone.

A model here is a pair of functions on one sample. `predict(memory, frame, action)` gives a dict of
`pixels` ([C, H, W, 256] logits), `reward`, `end` and `bits_loss`, and `remember(memory, frame)` the
next memory. The authors' windows lie within one episode, and their model predicts no ends.
"""

import numpy as np

CONTEXT, FLOOR = 4, 0.03


def cross_entropy(logits, target):
    logits = np.asarray(logits, np.float64)
    return np.log(np.exp(logits).sum()) - logits[target]


def pixel_loss(logits, frame):
    places = np.ndindex(frame.shape)
    return np.mean([max(0, cross_entropy(logits[at], frame[at]) - FLOOR) for at in places])


def reward_loss(outputs, reward):
    if len(outputs) == 1:
        return (outputs[0] - reward) ** 2
    return cross_entropy(outputs, 0 if reward < 0 else 1 if reward == 0 else 2)


def model_terms(predict, remember, windows, *, feeds_back):
    """The mean of each term. A window is a list of rows, each a frame and what led to it."""
    terms = {f"{name}_loss": [] for name in ("pixel", "context", "reward", "bits", "end")}
    for rows in windows:
        from_the_start = False
        for number, row in enumerate(rows):
            if number == 0 or row["first"]:
                memory, frame, from_the_start = 0.0, row["frame"], row["first"]
                continue
            predicted, target = predict(memory, frame, row["action"]), number >= CONTEXT
            pixels = pixel_loss(predicted["pixels"], row["frame"])
            terms["pixel_loss" if target else "context_loss"].append(pixels)
            terms["bits_loss"].append(predicted["bits_loss"])
            # Ours: otherwise the rewards of an episode's first steps would never be learnt.
            if target or from_the_start:
                terms["reward_loss"].append(reward_loss(predicted["reward"], row["reward"]))
                terms["end_loss"].append(cross_entropy([0, predicted["end"]], int(row["terminal"])))
            memory = remember(memory, frame)
            frame = predicted["pixels"].argmax(-1) if feeds_back and target else row["frame"]
    return {name: np.mean(values) for name, values in terms.items()}


def adafactor(weight, gradients, *, rate, warmup):
    """Yield the weight after each step. A kernel is a matrix of channels in each of its cells."""
    weight, moments = np.array(weight, np.float64), {}

    def averaged(key, value, step):
        decay = 1 - step**-0.8
        moments[key] = decay * moments.get(key, 0) + (1 - decay) * value
        return moments[key]

    for step, gradient in enumerate(np.asarray(gradients, np.float64), start=1):
        squares, estimate = gradient**2 + 1e-30, np.zeros_like(weight)
        if weight.ndim == 1:
            estimate = averaged("whole", squares, step)
        for cell in np.ndindex(weight.shape[2:]) if weight.ndim > 1 else ():
            matrix = squares[:, :, *cell]
            rows, columns = (averaged((axis, cell), matrix.sum(axis), step) for axis in (1, 0))
            estimate[:, :, *cell] = np.outer(rows, columns) / rows.sum()
        update = gradient / np.sqrt(estimate)
        update /= max(1, rms(update))
        warmth = min(1, (step - 1) / warmup) if warmup else 1
        weight = weight - rate * warmth * max(1e-3, rms(weight)) * update
        yield weight


def rms(values):
    return np.sqrt(np.mean(values**2))
