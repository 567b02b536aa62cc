//! libFuzzer's entry point. `scripts/fuzz` builds it, and names the target in `FUZZ_TARGET`.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<pillion_fuzz::Target> =
    LazyLock::new(|| pillion_fuzz::target(&std::env::var("FUZZ_TARGET").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
