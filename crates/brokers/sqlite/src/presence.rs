//! How the processes that share a database wake each other, and tell that one has died.
//!
//! Each keeps a FIFO open in a folder beside the database. A consumer's id, written there, wakes
//! that consumer. The kernel refuses to open a FIFO that has no reader, which shows a dead process
//! with no heartbeat. Unlike a socket's, a FIFO's path may be of any length.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use tokio::sync::Notify;

/// Ends the thread that reads the FIFO. No consumer has this id.
const STOP: i64 = 0;

/// This process's consumers, by id.
#[derive(Default)]
pub struct Bells(Mutex<HashMap<i64, Arc<Notify>>>);

impl Bells {
    pub fn add(&self, consumer: i64) -> Arc<Notify> {
        self.0.lock().entry(consumer).or_default().clone()
    }

    pub fn remove(&self, consumer: i64) {
        self.0.lock().remove(&consumer);
    }

    pub fn ring(&self, consumer: i64) {
        if let Some(bell) = self.0.lock().get(&consumer) {
            bell.notify_waiters();
        }
    }

    pub fn ring_all(&self) {
        self.0.lock().values().for_each(|bell| bell.notify_waiters());
    }
}

pub struct Presence {
    pub process: i64,
    pub bells: Arc<Bells>,
    folder: PathBuf,
    fifo: File,
}

impl Presence {
    pub fn announce(folder: &Path, process: i64, bells: Arc<Bells>) -> io::Result<Self> {
        // It gets its real name only when it has a reader; before that it would pass for dead.
        let unopened = folder.join(format!("{process}.new"));
        rustix::fs::mkfifoat(CWD, &unopened, Mode::from_bits_truncate(0o666))?;
        // As a writer too, so that opening does not wait and reading never meets the end.
        let fifo = File::options().read(true).write(true).open(&unopened)?;
        let presence = Self { process, bells: bells.clone(), folder: folder.to_owned(), fifo };
        fs::rename(&unopened, presence.fifo_of(process))?;

        let mut rings = BufReader::new(presence.fifo.try_clone()?);
        std::thread::Builder::new().name("sqlite-wake".into()).spawn(move || {
            let mut id = [0; 8];
            while rings.read_exact(&mut id).is_ok() && i64::from_le_bytes(id) != STOP {
                bells.ring(i64::from_le_bytes(id));
            }
        })?;
        Ok(presence)
    }

    pub fn is_announced(&self) -> bool {
        !self.has_died(self.process)
    }

    /// Never waits. A ring that is lost costs only time: upkeep finds the message.
    pub fn wake(&self, process: i64, consumer: i64) {
        if process == self.process {
            self.bells.ring(consumer);
        } else if let Ok(mut fifo) = self.connect(process) {
            let _ = fifo.write(&consumer.to_le_bytes());
        }
    }

    pub fn has_died(&self, process: i64) -> bool {
        matches!(self.connect(process), Err(Errno::NXIO | Errno::NOENT))
    }

    pub fn remove_fifos_of_the_dead(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for process in processes.filter(|process| self.has_died(*process)) {
            // Another process may have removed it first.
            let _ = fs::remove_file(self.fifo_of(process));
        }
    }

    fn connect(&self, process: i64) -> Result<File, Errno> {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        rustix::fs::open(self.fifo_of(process), flags, Mode::empty()).map(File::from)
    }

    fn fifo_of(&self, process: i64) -> PathBuf {
        self.folder.join(process.to_string())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.fifo_of(self.process));
        let _ = self.fifo.write(&STOP.to_le_bytes());
    }
}
