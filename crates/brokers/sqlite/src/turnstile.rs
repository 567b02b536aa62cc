//! Lets processes write in turn. SQLite's own lock makes a waiter sleep and try again, so a busy
//! publisher would starve its consumers; here the kernel wakes the next writer at once.

use std::fs::File;
use std::io;
use std::path::Path;

pub struct Turnstile {
    /// Held by the process that writes next, so that the last writer cannot slip in before it.
    next: File,
    writer: File,
}

pub struct Turn<'a>(&'a File);

impl Turnstile {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| File::options().create(true).append(true).open(folder.join(name));
        Ok(Self { next: open("next.lock")?, writer: open("writer.lock")? })
    }

    pub fn enter(&self) -> io::Result<Turn<'_>> {
        let _next = Turn::take(&self.next)?;
        Turn::take(&self.writer)
    }
}

impl<'a> Turn<'a> {
    fn take(file: &'a File) -> io::Result<Self> {
        loop {
            match file.lock() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                locked => return locked.map(|()| Self(file)),
            }
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Unlocking an open file does not fail.
        let _ = self.0.unlock();
    }
}
