//! The seeds, among which is every input that once broke a parser.

use std::fs;
use std::path::Path;

#[test]
fn every_target_has_seeds_and_passes_them() {
    for (name, target) in pillion_fuzz::TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        for seed in fs::read_dir(folder).expect(name).map(|entry| entry.unwrap().path()) {
            println!("{}", seed.display());
            target(&fs::read(seed).unwrap());
        }
    }
}
