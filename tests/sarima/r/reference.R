# R's answers, for freeze.py: Rscript reference.R JOB INPUT OUTPUT. INPUT has one series a line.
suppressMessages(library(forecast))
arguments <- commandArgs(TRUE)
series <- lapply(strsplit(readLines(arguments[2]), ","), as.numeric)

best_loglik <- function(order, seasonal) sapply(series, function(y) {
  max(sapply(c("CSS-ML", "ML"), function(method) tryCatch(
    suppressWarnings(arima(ts(y, frequency = 12), order, seasonal, method = method))$loglik,
    error = function(e) -Inf
  )))
})

# d, D, AICc, MASE and the share of outcomes inside the 95% interval. The outcomes end each line.
automatic <- function(period, horizon) t(sapply(series, function(full) {
  y <- head(full, -horizon)
  actual <- tail(full, horizon)
  fit <- auto.arima(ts(y, frequency = period))
  ahead <- forecast(fit, horizon, level = 95)
  c(fit$arma[6:7], fit$aicc, mean(abs(actual - ahead$mean)) / mean(abs(diff(y, period))),
    mean(actual >= ahead$lower & actual <= ahead$upper))
}))

# Coefficients, standard errors, sigma2, loglik, then 12 lower and 12 upper 95% limits.
details <- function(fit, ...) {
  ahead <- predict(fit, 12, ...)
  c(coef(fit), sqrt(diag(fit$var.coef)), fit$sigma2, fit$loglik,
    ahead$pred - qnorm(0.975) * ahead$se, ahead$pred + qnorm(0.975) * ahead$se)
}
tight <- list(reltol = 1e-14)

result <- switch(arguments[1],
  airline = best_loglik(c(0, 1, 1), c(0, 1, 1)),
  mixed = best_loglik(c(2, 1, 2), c(1, 0, 1)),
  yearly = automatic(1, 6),
  quarterly = automatic(4, 8),
  monthly = automatic(12, 18),
  passengers = details(arima(log(AirPassengers), c(0, 1, 1), c(0, 1, 1), optim.control = tight)),
  seatbelts = {
    x <- cbind(log(Seatbelts[, "PetrolPrice"]), Seatbelts[, "law"])
    y <- ts(log(Seatbelts[1:180, "drivers"]), frequency = 12)
    fit <- arima(y, c(1, 0, 1), c(1, 0, 0), xreg = x[1:180, ], optim.control = tight)
    details(fit, newxreg = x[181:192, ])
  }
)
write.table(signif(result, 9), arguments[3], sep = ",", row.names = FALSE, col.names = FALSE)
