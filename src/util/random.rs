//! Derives random streams from the job's seed, so that a resumed run needs no saved generator.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// Returns the generator for one purpose at one moment, such as `("shuffle", epoch)`. It is
/// ChaCha8, seeded with SHA-256(seed, index, purpose).
pub fn stream(seed: u64, purpose: &str, index: u64) -> ChaCha8Rng {
    let digest = Sha256::new()
        .chain_update(seed.to_le_bytes())
        .chain_update(index.to_le_bytes())
        .chain_update(purpose);
    ChaCha8Rng::from_seed(digest.finalize().into())
}

pub fn permutation(length: usize, mut stream: ChaCha8Rng) -> Vec<usize> {
    let mut order: Vec<usize> = (0..length).collect();
    order.shuffle(&mut stream);
    order
}
