//! Looking into a broker's data folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use super::{Exited, Setup, run};

impl Setup {
    /// The files whose names end in `suffix`, oldest first.
    pub fn files(&self, suffix: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path("data")).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> =
            paths.filter(|p| !p.is_dir() && p.to_str().unwrap().ends_with(suffix)).collect();
        paths.sort();
        paths
    }

    /// The size of the journal and the snapshots.
    pub fn stored_bytes(&self) -> u64 {
        let files = [self.files(".journal"), self.files(".snapshot")].concat();
        // A running broker may have removed one since.
        files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Each file's time and checksum, which any write changes.
    pub fn fingerprint(&self) -> BTreeMap<PathBuf, (SystemTime, u32)> {
        let print = |path: PathBuf| {
            let time = path.metadata().unwrap().modified().unwrap();
            let sum = crc32fast::hash(&fs::read(&path).unwrap());
            (path, (time, sum))
        };
        self.files("").into_iter().map(print).collect()
    }

    /// Runs `motemq data` on it.
    pub fn data(&self, args: &[&str]) -> Exited {
        run(&[&["data"], args, &["--data-dir", self.path("data").to_str().unwrap()]].concat())
    }
}
