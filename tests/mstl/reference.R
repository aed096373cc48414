# Writes reference.csv beside this script. Run it from the root of the repository.
suppressMessages(library(forecast))
time <- 0:59
y <- read.csv("tests/small_series.csv")$B + 3 * (time %% 3) + 2 * (time %% 7)
f <- stlf(msts(y, c(3, 7)), h = 12, method = "naive")
table <- data.frame(mean = c(f$mean), upper = c(f$upper[, "95%"]))
write.csv(table, "tests/mstl/reference.csv", row.names = FALSE, quote = FALSE)
