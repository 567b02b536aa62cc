//! The crate as its callers use it: files in a folder, and what comes out.

mod components;
mod configuration;
mod files;
mod folder;
mod reload;
mod resiliency;
mod routes;
mod run_file;
mod secrets;
mod subscriptions;
