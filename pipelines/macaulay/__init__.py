"""MacAulay's (2019) experiment: a spike-and-slab prior on two-class MNIST."""
