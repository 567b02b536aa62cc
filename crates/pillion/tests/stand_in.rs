//! Proves the stand-in for Azure with Microsoft's own SDKs, so that it does not merely agree with our drivers.

use std::process::Command;

use pillion_testkit::azure::{Azurite, StandIn, source, tool};

fn prove(stand_in: &StandIn, file: &str, environment: &[(&str, &str)]) {
    let mut pytest = Command::new(tool("python/bin/python"));
    pytest
        .args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", file])
        .current_dir(source("proof"));
    pytest.env("STAND_IN_CONNECTION_STRING", stand_in.connection_string());
    pytest.env("STAND_IN_CONTROL", stand_in.control_address());
    pytest.env("STAND_IN_AUTHORITY", &stand_in.authority().path);
    let output = pytest.envs(environment.iter().copied()).output().expect("Python");
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{out}{err}");
}

#[tokio::test]
async fn microsofts_sdk_works_with_its_service_bus() {
    prove(&StandIn::start().await, "test_service_bus.py", &[]);
}

#[tokio::test]
async fn microsofts_sdk_works_with_its_event_hubs() {
    let storage = Azurite::start().await;
    let environment = [("STORAGE_CONNECTION_STRING", &*storage.connection_string())];
    prove(&StandIn::start().await, "test_event_hubs.py", &environment);
}
