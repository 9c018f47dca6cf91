//! Corpus setup for the fuzz targets. Their code is in `tests/support/src/fuzz`.

use std::fs;
use std::path::Path;

/// Puts a target's seeds in its corpus, which libFuzzer reads next.
pub fn write_seeds(target: &str, seeds: &[Vec<u8>]) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus must be writable");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus must be writable");
    }
}
