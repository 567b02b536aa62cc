//! Tokens for OAUTHBEARER, by OAuth's client credentials grant.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use pillion_core::{BrokerError, OptionReader, root_cause};
use pillion_tls::{Algorithm, AssertionKey, Certificates, Tls, Trust, read_key};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::record::escape;
use crate::security::required;

const PATIENCE: Duration = Duration::from_secs(10);
const ASSERTION_LASTS: Duration = Duration::from_mins(1);
const LONGEST_ANSWER: usize = 1 << 20;

type Failure = Box<dyn Error + Send + Sync>;

pub struct Oidc {
    endpoint: Uri,
    pub client_id: String,
    pub extensions: BTreeMap<String, String>,
    scope: String,
    proof: Proof,
    tls: Tls,
    latest: Mutex<Option<Token>>,
}

enum Proof {
    Secret(String),
    Assertion { key: Box<AssertionKey>, audience: Option<String>, resource: Option<String> },
}

#[derive(Clone)]
pub struct Token {
    pub text: String,
    pub expires: SystemTime,
    pub renew_at: Instant,
}

impl Oidc {
    pub fn read(reader: &mut OptionReader, signs: bool, authorities: Certificates) -> Option<Self> {
        let kind = if signs { "oidc_private_key_jwt" } else { "oidc" };
        required(reader, "oidcTokenEndpoint", kind);
        let endpoint = reader.parse("oidcTokenEndpoint", "an https:// or http:// URL", |text| {
            text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        });
        let client_id = required(reader, "oidcClientID", kind).to_owned();
        let extensions = reader.parse("oidcExtensions", "a JSON object of strings", |it| serde_json::from_str(it).ok());
        let scopes = reader.text("oidcScopes").unwrap_or("openid").split(',').map(str::trim);
        let scope = scopes.collect::<Vec<_>>().join(" ");
        let proof = if signs {
            let [audience, resource] =
                ["oidcAudience", "oidcResource"].map(|name| reader.text(name).map(str::to_owned));
            Proof::Assertion { key: Box::new(read_rsa_key(reader, kind)?), audience, resource }
        } else {
            Proof::Secret(required(reader, "oidcClientSecret", kind).to_owned())
        };
        let extensions = extensions.unwrap_or_default();
        let tls = Tls::new(Trust::SystemAnd(authorities), None);
        Some(Self { endpoint: endpoint?, client_id, extensions, scope, proof, tls, latest: Mutex::default() })
    }

    /// One token serves all of a component's clients.
    pub async fn token(&self) -> Result<Token, BrokerError> {
        let mut latest = self.latest.lock().await;
        if let Some(token) = latest.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.clone());
        }
        let blame = |cause: &str| format!("the token endpoint at {} {cause}", self.endpoint.host().unwrap_or_default());
        let (status, answer) = match timeout(PATIENCE, self.ask()).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => {
                return Err(BrokerError::unavailable(blame(&format!("failed: {}", root_cause(&*error)))));
            }
            Err(_) => return Err(BrokerError::unavailable(blame("did not answer"))),
        };
        let Some(text) = answer["access_token"].as_str().filter(|_| status.is_success()) else {
            let cause = blame(&format!("gave no token: {status} {}", answer["error"].as_str().unwrap_or_default()));
            return Err(if is_refusal(status) { BrokerError::denied(cause) } else { BrokerError::unavailable(cause) });
        };
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let life = Duration::from_secs(seconds.unwrap_or(300).clamp(1, 86_400));
        let token = Token { text: text.into(), expires: SystemTime::now() + life, renew_at: Instant::now() + life / 2 };
        Ok(latest.insert(token).clone())
    }

    async fn ask(&self) -> Result<(StatusCode, Value), Failure> {
        let form = vec![("grant_type", "client_credentials"), ("scope", &self.scope)];
        let client_id = ("client_id", self.client_id.as_str());
        match &self.proof {
            Proof::Secret(secret) => {
                let pair = format!("{}:{}", escape(self.client_id.as_bytes()), escape(secret.as_bytes()));
                match self.post(&form, Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))).await? {
                    // Some servers take the secret only in the form. daprd tries both too.
                    (status, _) if is_refusal(status) => {
                        self.post(&[form, vec![client_id, ("client_secret", secret)]].concat(), None).await
                    }
                    answer => Ok(answer),
                }
            }
            Proof::Assertion { key, audience, resource } => {
                let reader = audience.clone().unwrap_or_else(|| self.endpoint.to_string());
                let assertion = key.assertion(&self.client_id, &reader, ASSERTION_LASTS)?;
                let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
                let mut form = [form, vec![client_id, kind, ("client_assertion", &assertion)]].concat();
                form.extend(audience.as_deref().map(|audience| ("audience", audience)));
                form.extend(resource.as_deref().map(|resource| ("resource", resource)));
                self.post(&form, None).await
            }
        }
    }

    async fn post(&self, form: &[(&str, &str)], authorization: Option<String>) -> Result<(StatusCode, Value), Failure> {
        let fields: Vec<_> = form.iter().map(|(name, value)| format!("{name}={}", escape(value.as_bytes()))).collect();
        let mut request = Request::post(&self.endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let tls = (*self.tls.config().await?).clone();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        let client = Client::builder(TokioExecutor::new()).build(connector.build());
        let response = client.request(request.body(Full::new(Bytes::from(fields.join("&"))))?).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), LONGEST_ANSWER).collect().await?.to_bytes();
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 401 | 403)
}

fn read_rsa_key(reader: &mut OptionReader, kind: &str) -> Option<AssertionKey> {
    const NAME: &str = "oidcClientAssertionKey";
    required(reader, NAME, kind);
    let key_id = reader.text("oidcKid").map(|id| ("kid", id));
    let key = AssertionKey::new(&read_key(reader, NAME)?, Algorithm::Rs256, key_id);
    if key.is_none() {
        reader.refuse(NAME, "must be an RSA key of 2048 to 4096 bits");
    }
    key
}
