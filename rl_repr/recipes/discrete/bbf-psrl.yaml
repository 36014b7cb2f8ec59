about: BBF with PSRL in the place of SPR
builds_on: bbf
encoder:
  fusion: late
objectives:
  spr: null
  psrl: {}
