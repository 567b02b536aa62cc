//! Checking the ports that were written, and choosing the rest.

use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use pillion_config::RunApp;

/// Where a sidecar or a daprd listens.
#[derive(Clone, Copy)]
pub struct ServerPorts {
    pub http: u16,
    pub grpc: u16,
    pub metrics: u16,
}

#[derive(Clone, Copy)]
pub struct DaprdPorts {
    pub server: ServerPorts,
    pub internal_grpc: u16,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub sidecar: ServerPorts,
    pub daprd: Option<DaprdPorts>,
}

/// One set for each app. All stay bound until the last is chosen, so that no two are the same.
pub fn choose(apps: &[RunApp], with_daprd: bool) -> Result<Vec<Ports>> {
    let mut bound = hold_written(apps, with_daprd)?;
    let mut or_free = |written: Option<u16>| -> Result<u16> {
        if let Some(port) = written {
            return Ok(port);
        }
        let (port, listener) = free_port()?;
        bound.push(listener);
        Ok(port)
    };
    let mut chosen = Vec::new();
    for app in apps {
        let mut server = |http, grpc, metrics| -> Result<_> {
            Ok(ServerPorts { http: or_free(http)?, grpc: or_free(grpc)?, metrics: or_free(metrics)? })
        };
        let sidecar = server(app.http_port, app.grpc_port, app.metrics_port)?;
        let daprd = if with_daprd {
            Some(DaprdPorts { server: server(None, None, None)?, internal_grpc: or_free(app.internal_grpc_port)? })
        } else {
            None
        };
        chosen.push(Ports { sidecar, daprd });
    }
    Ok(chosen)
}

/// The first replica has the ports that were written, and the others free ones.
pub fn for_replica(app: &RunApp, number: usize, with_daprd: bool) -> Result<(RunApp, Ports)> {
    let mut app = app.clone();
    if number > 1 {
        (app.http_port, app.grpc_port, app.metrics_port, app.internal_grpc_port) = (None, None, None, None);
        app.app_port = app.app_port.map(|_| free_port()).transpose()?.map(|(port, _)| port);
    }
    let ports = choose(std::slice::from_ref(&app), with_daprd)?.remove(0);
    Ok((app, ports))
}

/// A port is not bound again until its process has started, so none of the last few hundred is given out twice.
fn free_port() -> Result<(u16, TcpListener)> {
    const REMEMBERED: usize = 512;
    static RECENT: Mutex<VecDeque<u16>> = Mutex::new(VecDeque::new());
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot find a free port on loopback")?;
        let port = listener.local_addr()?.port();
        if !recent.contains(&port) {
            recent.truncate(REMEMBERED);
            recent.push_front(port);
            return Ok((port, listener));
        }
    }
}

/// A busy port would have an app publish to a stranger's sidecar, or a stranger handle its messages.
fn hold_written(apps: &[RunApp], with_daprd: bool) -> Result<Vec<TcpListener>> {
    let (mut users, mut bound) = (HashMap::new(), Vec::new());
    for app in apps {
        let is_loopback = matches!(app.app_channel_address.as_deref(), None | Some("127.0.0.1" | "localhost"));
        let serves_tcp = app.unix_domain_socket.is_none();
        let written = [
            ("app port", app.app_port.filter(|_| is_loopback && !app.command.is_empty())),
            ("sidecar's HTTP port", app.http_port.filter(|_| serves_tcp)),
            ("sidecar's gRPC port", app.grpc_port.filter(|_| serves_tcp)),
            ("metrics port", app.metrics_port),
            ("internal gRPC port", app.internal_grpc_port.filter(|_| with_daprd)),
        ];
        for (purpose, port) in written {
            let Some(port) = port else { continue };
            let user = format!("the {purpose} of {}", app.app_id);
            if let Some(other) = users.insert(port, user.clone()) {
                bail!("port {port} is both {other} and {user}; change one of them");
            }
            match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    bail!("port {port}, {user}, is in use; stop the program that listens there, or choose another port")
                }
                // Any other failure is for the child to report: it may have rights that we lack.
                listener => bound.extend(listener),
            }
        }
    }
    Ok(bound)
}
