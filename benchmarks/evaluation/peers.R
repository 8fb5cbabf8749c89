# Rscript peers.R PEER TABLE SIZE OUTPUT
# Writes each row's cluster with the size given and with it chosen, and the CPU-seconds that choosing took.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
x <- as.matrix(read.csv(arguments[2], header = FALSE))
size <- as.integer(arguments[3])
sizes <- seq_len(max(9, size + 3))
suppressMessages(library(peer, character.only = TRUE))
set.seed(0)

cpu <- function() sum(proc.time()[1:2])
start <- cpu()
if (peer == "mclust") {
  bic <- mclustBIC(x, G = sizes, verbose = FALSE)
  chosen <- summary(bic, x)$classification
  seconds <- cpu() - start
  given <- summary(bic, x, G = size)$classification
} else {
  # Its fits are slow, so the search ends two sizes past the best value of Laplace's approximation.
  fits <- list()
  for (k in sizes) {
    fits[[k]] <- dmn(x, k, seed = 1)
    best <- which.min(sapply(fits, laplace))
    if (k >= best + 2) break
  }
  chosen <- mixture(fits[[best]], assign = TRUE)
  seconds <- cpu() - start
  given <- mixture(if (size <= k) fits[[size]] else dmn(x, size, seed = 1), assign = TRUE)
}
write.csv(data.frame(given, chosen, seconds), arguments[4], row.names = FALSE)
