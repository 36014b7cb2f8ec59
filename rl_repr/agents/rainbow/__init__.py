"""Rainbow (Hessel et al. 2018). Its settings also give DER, OTRainbow and DrQ."""
