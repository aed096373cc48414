# Writes reference.csv beside this script. Run it from the root of the repository.
suppressMessages(library(forecast))
y <- ts(read.csv("tests/small_series.csv")$B, frequency = 4)
results <- list(naive = naive(y, 6), seasonal_naive = snaive(y, 6), drift = rwf(y, 6, drift = TRUE))
columns <- lapply(results, function(f) cbind(mean = c(f$mean), upper = c(f$upper[, "95%"])))
# R's interval for the mean is Student's. This is the normal one with the same standard error.
f <- meanf(y, 6)
width <- c(f$upper[, "95%"] - f$mean) * qnorm(0.975) / qt(0.975, length(y) - 1)
columns$mean <- cbind(mean = c(f$mean), upper = c(f$mean) + width)
write.csv(as.data.frame(columns), "tests/baselines/reference.csv", row.names = FALSE, quote = FALSE)
