//! Lays out a release binary so that less of it is resident. Where the linker is not known to allow that, it does nothing.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let is = |name, value: &str| var(name).is_ok_and(|found| found == value);
    let is_native =
        var("HOST") == var("TARGET") && is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu");
    let has_own_linker =
        var("RUSTC_LINKER").is_ok() || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"));
    if !is("PROFILE", "release") || !is_native || has_own_linker {
        return;
    }
    let folder = var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::rustc-link-arg-bins=-T{folder}/layout.ld");
    // The loader reads the whole table of relocations, and this form of it is 1.5 MB smaller.
    if glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&answer).ok()?.strip_prefix("glibc ")?.trim().split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
