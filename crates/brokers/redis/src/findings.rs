//! The server's settings that can lose messages.

use pillion_core::BrokerError;
use redis::InfoDict;

use crate::router::Route;

/// None if the user may not ask.
pub async fn of_server(route: &Route) -> Result<Vec<String>, BrokerError> {
    let Ok(info) = route.decode::<InfoDict>(route.send(&redis::cmd("INFO")).await?) else { return Ok(Vec::new()) };
    let (server, mut findings) = (route.server().await?, Vec::new());
    if info.get("aof_enabled") == Some(0) {
        findings.push(format!("{server} forgets all since its last snapshot if it crashes; set appendonly yes"));
    }
    if info.get::<u64>("maxmemory") > Some(0)
        && let Some(policy) = info.get::<String>("maxmemory_policy").filter(|policy| policy.starts_with("allkeys"))
    {
        findings.push(format!("{server} evicts whole streams when full, by {policy}; set maxmemory-policy noeviction"));
    }
    Ok(findings)
}
