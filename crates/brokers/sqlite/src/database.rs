//! The open file: its transactions and its upkeep.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::error::{Error, Result};
use crate::presence::{Bells, Presence};
use crate::schema;
use crate::store::Store;
use crate::turnstile::Turnstile;

/// How long to wait for a program that writes without the turnstile, such as SQLite's shell.
const FOREIGN_LOCK_WAIT: Duration = Duration::from_secs(3);

/// `fullfsync` makes a sync reach the disk on macOS. The log is copied back at about 16 MB.
const SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 20000000;";

/// What a transaction needs. A batch gets the most that any of its jobs needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// Changes that a power cut may undo with no harm, such as leases.
    Write,
    /// On disk before the commit returns.
    Durable,
}

pub struct Database {
    connection: Connection,
    syncs: bool,
    turnstile: Turnstile,
    presence: Presence,
    path: PathBuf,
    identity: (u64, u64),
}

impl Database {
    pub fn open(path: &Path, process: i64, bells: Arc<Bells>) -> Result<Self> {
        // SQLite would read a relative name that starts with "file:" as a URI.
        let path = std::path::absolute(path).map_err(Error::io("find its folder"))?;
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).map_err(Error::io("create its folder"))?;
        }
        // SQLite takes a file of one byte for an empty one, and would overwrite it.
        if fs::metadata(&path).is_ok_and(|found| !found.is_file() || found.len() == 1) {
            return Err(Error::Foreign);
        }
        let connection = Connection::open(&path)?;
        connection.busy_timeout(FOREIGN_LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(64);
        let laid_out = schema::is_laid_out(&connection)?;
        connection.execute_batch(SETTINGS)?;

        // Every spelling of the path, through any symbolic link, must lead to the same folder.
        let mut folder = fs::canonicalize(&path).map_err(Error::io("resolve its path"))?;
        folder.as_mut_os_string().push("-live");
        fs::create_dir_all(&folder).map_err(Error::io("create a folder beside it"))?;
        let turnstile = Turnstile::open(&folder).map_err(Error::io("open its lock files"))?;
        if !laid_out {
            let _turn = turnstile.enter().map_err(Error::io("lock it"))?;
            if !schema::is_laid_out(&connection)? {
                schema::lay_out(&connection)?;
            }
        }
        let identity = identity(&path).map_err(Error::io("find it again"))?;
        let presence = Presence::announce(&folder, process, bells).map_err(Error::io("make a FIFO beside it"))?;
        Ok(Self { connection, syncs: true, turnstile, presence, path, identity })
    }

    /// False once the file has been deleted or replaced: what we wrote then would reach nobody.
    pub fn is_at_its_path(&self) -> bool {
        identity(&self.path).is_ok_and(|found| found == self.identity)
    }

    /// False if someone has deleted our FIFO, so that the others take us for dead.
    pub fn is_announced(&self) -> bool {
        self.presence.is_announced()
    }

    /// Commits all of `work` or none of it, then wakes the consumers that have something new.
    pub fn transact<T>(&mut self, access: Access, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let (turn, behaviour) = if access == Access::Read {
            (None, TransactionBehavior::Deferred)
        } else {
            self.set_syncs(access == Access::Durable)?;
            (Some(self.turnstile.enter().map_err(Error::io("lock it"))?), TransactionBehavior::Immediate)
        };
        let transaction = Transaction::new_unchecked(&self.connection, behaviour)?;
        let mut store = Store::new(&transaction, self.presence.process);
        let result = work(&mut store)?;
        let to_wake = store.conclude()?;
        transaction.commit()?;
        drop(turn);
        for (process, consumer) in to_wake {
            self.presence.wake(process, consumer);
        }
        Ok(result)
    }

    /// Does what no event announces. It takes the write lock only if there is something to remove.
    pub fn upkeep(&mut self) -> Result<()> {
        let (with_work, mut processes, has_waste) = self.transact(Access::Read, |store| {
            Ok((store.own_consumers_with_work()?, store.other_processes()?, store.has_waste()?))
        })?;
        with_work.into_iter().for_each(|consumer| self.presence.bells.ring(consumer));
        self.presence.remove_fifos_of_the_dead();
        processes.retain(|process| self.presence.has_died(*process));
        if processes.is_empty() && !has_waste {
            return Ok(());
        }
        self.transact(Access::Write, |store| {
            processes.iter().try_for_each(|process| store.forget_process(*process))?;
            store.clear_some_waste()
        })
    }

    fn set_syncs(&mut self, syncs: bool) -> Result<()> {
        if self.syncs != syncs {
            self.connection.pragma_update(None, "synchronous", if syncs { "FULL" } else { "NORMAL" })?;
            self.syncs = syncs;
        }
        Ok(())
    }
}

pub fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}
