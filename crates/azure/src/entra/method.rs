//! The ways to get a token.

use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use pillion_core::BrokerError;
use serde_json::Value;
use tokio::process::Command;
use tokio::time::timeout;

use super::Token;
use super::certificate::Certificate;
use crate::{Http, escape, status_error};

/// Off Azure nothing answers at the instance metadata address, and the next method is waiting.
const PROBE: Duration = Duration::from_secs(2);
const CLI_PATIENCE: Duration = Duration::from_secs(30);
/// For a token that comes without an expiry.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub enum Method {
    Application(Application),
    /// A managed identity as Container Apps and App Service supply it.
    Hosted {
        endpoint: String,
        secret: String,
        client_id: Option<String>,
    },
    /// A virtual machine's managed identity.
    Machine {
        endpoint: String,
        client_id: Option<String>,
    },
    Cli,
}

pub struct Application {
    pub endpoint: String,
    pub client_id: String,
    pub proof: Proof,
}

pub enum Proof {
    Secret(String),
    Certificate(Certificate),
    /// The platform replaces this file's token from time to time.
    TokenFile(String),
}

pub enum Miss {
    /// This method is not to be had here, so the chain goes on.
    Absent(String),
    Failed(BrokerError),
}

impl From<BrokerError> for Miss {
    fn from(error: BrokerError) -> Self {
        Self::Failed(error)
    }
}

impl Method {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Application(Application { proof: Proof::Secret(_), .. }) => "the client secret",
            Self::Application(Application { proof: Proof::Certificate(_), .. }) => "the client certificate",
            Self::Application(Application { proof: Proof::TokenFile(_), .. }) => "workload identity",
            Self::Hosted { .. } | Self::Machine { .. } => "managed identity",
            Self::Cli => "the Azure CLI",
        }
    }

    pub async fn token(&self, http: &Http, scope: &str, may_be_absent: bool) -> Result<Token, Miss> {
        let resource = scope.strip_suffix("/.default").unwrap_or(scope);
        let managed = |endpoint: &str, version, client_id: &Option<String>| {
            let mut query = vec![("api-version", version), ("resource", resource)];
            query.extend(client_id.as_deref().map(|id| ("client_id", id)));
            Request::get(format!("{endpoint}?{}", form(&query)))
        };
        match self {
            Self::Application(application) => Ok(read_answer(&http.send(application.request(scope).await?).await?)?),
            Self::Hosted { endpoint, secret, client_id } => {
                let request = managed(endpoint, "2019-08-01", client_id).header("x-identity-header", secret);
                Ok(read_answer(&http.send(request.body(Bytes::new()).map_err(malformed)?).await?)?)
            }
            Self::Machine { endpoint, client_id } => {
                let request = managed(endpoint, "2018-02-01", client_id).header("metadata", "true");
                ask_machine(http, request.body(Bytes::new()).map_err(malformed)?, may_be_absent).await
            }
            Self::Cli => ask_cli(resource).await,
        }
    }
}

impl Application {
    async fn request(&self, scope: &str) -> Result<Request<Bytes>, BrokerError> {
        let proof = match &self.proof {
            Proof::Secret(secret) => Ok(secret.clone()),
            Proof::Certificate(certificate) => certificate.assertion(&self.client_id, &self.endpoint).await,
            Proof::TokenFile(path) => {
                let token = tokio::fs::read_to_string(path).await;
                token.map_err(|error| format!("AZURE_FEDERATED_TOKEN_FILE cannot be read: {error}"))
            }
        };
        let proof = proof.map_err(BrokerError::denied)?;
        let mut fields = vec![("grant_type", "client_credentials"), ("client_id", &self.client_id), ("scope", scope)];
        match self.proof {
            Proof::Secret(_) => fields.push(("client_secret", &proof)),
            _ => fields.extend([
                ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
                ("client_assertion", proof.trim()),
            ]),
        }
        let request = Request::post(&self.endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.body(form(&fields).into()).map_err(malformed)
    }
}

async fn ask_machine(http: &Http, request: Request<Bytes>, may_be_absent: bool) -> Result<Token, Miss> {
    let answer = timeout(if may_be_absent { PROBE } else { Duration::MAX }, http.send(request)).await;
    let answer = answer.map_err(|_| Miss::Absent("the instance metadata service does not answer".into()))?;
    let answer = answer.map_err(|error| Miss::Absent(error.cause))?;
    // 410 is the service being updated. Any other refusal means no identity, or another cloud's service.
    read_answer(&answer).map_err(|error| match answer.status() {
        StatusCode::GONE => Miss::Failed(BrokerError::unavailable(error.cause)),
        _ if error.is_transient() => Miss::Failed(error),
        _ => Miss::Absent(error.cause),
    })
}

async fn ask_cli(resource: &str) -> Result<Token, Miss> {
    let mut command = Command::new("az");
    command.args(["account", "get-access-token", "--output", "json", "--resource", resource]);
    let output = timeout(CLI_PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.map_err(|_| Miss::Absent("`az` does not answer".into()))?;
    let output = output.map_err(|error| Miss::Absent(format!("cannot run `az`: {error}")))?;
    read_token(&serde_json::from_slice(&output.stdout).unwrap_or_default())
        .ok_or_else(|| Miss::Absent(first_line(&String::from_utf8_lossy(&output.stderr))))
}

fn read_answer(answer: &Response<Bytes>) -> Result<Token, BrokerError> {
    let (status, json) = (answer.status(), serde_json::from_slice::<Value>(answer.body()).unwrap_or_default());
    if status.is_success() {
        return read_token(&json).ok_or_else(|| BrokerError::rejected("the answer holds no token"));
    }
    let detail = ["error_description", "message", "error"].into_iter().find_map(|key| json[key].as_str());
    let error = status_error(status, format!("{status}: {}", first_line(detail.unwrap_or("no reason given"))));
    Err(if error.is_transient() { error } else { BrokerError::denied(error.cause) })
}

fn read_token(json: &Value) -> Option<Token> {
    let value = json["access_token"].as_str().or(json["accessToken"].as_str())?.to_owned();
    let seconds = |key: &str| json[key].as_u64().or_else(|| json[key].as_str()?.parse().ok()).map(Duration::from_secs);
    let now = SystemTime::now();
    let until = |end: Duration| end.saturating_sub(now.duration_since(UNIX_EPOCH).unwrap_or_default());
    let lifetime = seconds("expires_on").map(until).or(seconds("expires_in")).unwrap_or(ASSUMED_LIFETIME);
    Some(Token { value, expires_at: now + lifetime.min(LONGEST_LIFETIME) })
}

fn form(fields: &[(&str, &str)]) -> String {
    fields.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect::<Vec<_>>().join("&")
}

fn first_line(text: &str) -> String {
    text.trim().lines().next().unwrap_or_default().chars().take(400).collect()
}

fn malformed(error: http::Error) -> BrokerError {
    BrokerError::denied(format!("its endpoint or header in the environment is malformed: {error}"))
}
