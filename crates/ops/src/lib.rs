//! Operations on files and brokers: check, provision, status and dead letters.
