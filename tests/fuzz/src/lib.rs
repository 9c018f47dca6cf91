//! What the fuzz targets run. The engine tests run the same modules.

pub mod bodies;
#[path = "../../engine/node.rs"]
pub mod node;
#[path = "../../engine/radio.rs"]
pub mod radio;

use std::fs;
use std::path::Path;

/// Puts a target's seeds in its corpus, which libFuzzer reads next.
pub fn plant(target: &str, seeds: &[Vec<u8>]) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus must be writable");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus must be writable");
    }
}
