//! Cleaning up after what is never dropped: a server in a `static`, or anything when the tests are killed.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// Runs `script`, with `argument` as `$1`, once this process has ended. Killing the child calls that off.
pub fn at_exit(script: &str, argument: impl AsRef<OsStr>) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("read -r _; {script}"), "sh"]).arg(argument);
    // In a group of its own, it outlives a Ctrl-C.
    shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell.spawn().expect("a shell")
}

/// A new folder that is removed on drop, or else soon after this process ends.
pub fn scratch_folder() -> TempDir {
    static ROOT: LazyLock<(TempDir, Child)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("pillion-test-").expect("a temporary folder");
        // The servers that write there are killed meanwhile.
        let remover = at_exit("sleep 1; rm -rf -- \"$1\"", root.path());
        (root, remover)
    });
    TempDir::new_in(ROOT.0.path()).expect("a scratch folder")
}
