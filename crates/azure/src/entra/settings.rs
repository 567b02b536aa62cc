//! From a component's options and the environment to the ways of signing in that are worth trying.

use std::net::IpAddr;

use http::Uri;
use pillion_core::OptionReader;

use super::certificate::Certificate;
use super::method::{Application, Method, Proof};
use crate::escape;

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

const INSTANCE_METADATA: &str = "http://169.254.169.254";

/// The names that differ between Azure's clouds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cloud {
    pub authority: &'static str,
    pub resource_manager: &'static str,
    /// Follows `ACCOUNT.blob.`.
    pub storage_suffix: &'static str,
    /// Follows `VAULT.`.
    pub vault_suffix: &'static str,
}

impl Cloud {
    const PUBLIC: Self = Self {
        authority: "https://login.microsoftonline.com",
        resource_manager: "https://management.azure.com",
        storage_suffix: "core.windows.net",
        vault_suffix: "vault.azure.net",
    };
    const CHINA: Self = Self {
        authority: "https://login.chinacloudapi.cn",
        resource_manager: "https://management.chinacloudapi.cn",
        storage_suffix: "core.chinacloudapi.cn",
        vault_suffix: "vault.azure.cn",
    };
    const US_GOVERNMENT: Self = Self {
        authority: "https://login.microsoftonline.us",
        resource_manager: "https://management.usgovcloudapi.net",
        storage_suffix: "core.usgovcloudapi.net",
        vault_suffix: "vault.usgovcloudapi.net",
    };

    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().trim_end_matches("cloud") {
            "azurepublic" => Some(Self::PUBLIC),
            "azurechina" => Some(Self::CHINA),
            "azureusgovernment" => Some(Self::US_GOVERNMENT),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Secret,
    Certificate,
    Workload,
    Managed,
    Cli,
    /// Accepted in a list, and never gives a token.
    Inert,
}

fn kinds(list: &str) -> Option<Vec<Kind>> {
    let kind = |name: &str| match name.trim().to_ascii_lowercase().as_str() {
        "clientcredentials" | "creds" => Some(Kind::Secret),
        "clientcertificate" | "cert" => Some(Kind::Certificate),
        "workloadidentity" | "wi" => Some(Kind::Workload),
        "managedidentity" | "mi" => Some(Kind::Managed),
        "commandlineinterface" | "cli" => Some(Kind::Cli),
        "spiffeworkloadidentity" | "spiffe" | "none" | "" => Some(Kind::Inert),
        _ => None,
    };
    list.split(',').map(kind).collect()
}

/// The first of an option's names that is written.
fn written(reader: &OptionReader, names: &[&'static str]) -> &'static str {
    names.iter().find(|name| reader.text(name).is_some()).unwrap_or(&names[0])
}

fn text(reader: &OptionReader, names: &[&'static str]) -> Option<String> {
    reader.text(written(reader, names)).map(|text| text.trim().to_owned())
}

pub fn read(reader: &mut OptionReader, environment: Environment) -> (Cloud, Vec<Method>) {
    let clouds = "AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud";
    let cloud = reader.parse(written(reader, &["azureEnvironment", "azureCloud"]), clouds, Cloud::named);
    let authority = cloud.map(|cloud| cloud.authority.to_owned()).or_else(|| environment("AZURE_AUTHORITY_HOST"));
    let authority = authority.unwrap_or_else(|| Cloud::PUBLIC.authority.to_owned());
    if !keeps_secrets(&authority) {
        reader.refuse("azureEnvironment", "is taken from AZURE_AUTHORITY_HOST, which must be an https:// address");
    }

    let list = ["azureAuthMethods", "azureADAuthMethods", "entraIDAuthMethods", "microsoftEntraIDAuthMethods"];
    let list = written(reader, &list);
    let kinds =
        reader.parse(list, "a list of creds, cert, wi, mi and cli, between commas", kinds).unwrap_or_else(|| {
            let hosted = ["IDENTITY_ENDPOINT", "IMDS_ENDPOINT", "MSI_ENDPOINT"]
                .into_iter()
                .any(|name| environment(name).is_some());
            vec![
                Kind::Secret,
                Kind::Certificate,
                Kind::Workload,
                Kind::Managed,
                if hosted { Kind::Inert } else { Kind::Cli },
            ]
        });

    let tenant = text(reader, &["azureTenantId", "spnTenantId", "tenantId"]);
    let client_id = text(reader, &["azureClientId", "spnClientId", "clientId"]);
    let application = |tenant: Option<String>, client_id: Option<String>, proof| {
        let endpoint = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), escape(&tenant?));
        Some(Method::Application(Application { endpoint, client_id: client_id?, proof }))
    };
    let mut methods = Vec::new();
    for kind in kinds {
        let proof = match kind {
            Kind::Secret => text(reader, &["azureClientSecret", "spnClientSecret", "clientSecret"]).map(Proof::Secret),
            Kind::Certificate => certificate(reader).map(Proof::Certificate),
            _ => None,
        };
        methods.extend(match kind {
            Kind::Secret | Kind::Certificate => proof.and_then(|proof| {
                let method = application(tenant.clone(), client_id.clone(), proof);
                // Going on would sign in as somebody else.
                if method.is_none() {
                    let missing = if tenant.is_none() { "azureTenantId" } else { "azureClientId" };
                    reader.refuse(missing, "is needed beside a client secret or certificate");
                }
                method
            }),
            Kind::Workload => environment("AZURE_FEDERATED_TOKEN_FILE").and_then(|file| {
                let client_id = environment("AZURE_CLIENT_ID").or(client_id.clone());
                application(environment("AZURE_TENANT_ID").or(tenant.clone()), client_id, Proof::TokenFile(file))
            }),
            Kind::Managed => Some(managed_identity(client_id.clone(), environment)),
            Kind::Cli => Some(Method::Cli),
            Kind::Inert => None,
        });
    }
    if methods.is_empty() {
        reader.refuse(list, "names no way to sign in whose settings are there (SPIFFE is not supported)");
    }
    (cloud.unwrap_or(Cloud::PUBLIC), methods)
}

fn certificate(reader: &mut OptionReader) -> Option<Certificate> {
    let password = reader.text(written(reader, &["azureCertificatePassword", "spnCertificatePassword"]));
    let password = password.unwrap_or_default().to_owned();
    if let Some(path) = text(reader, &["azureCertificateFile", "spnCertificateFile"]) {
        return Some(Certificate::File { path, password });
    }
    let option = written(reader, &["azureCertificate", "spnCertificate"]);
    Certificate::from_text(reader.text(option)?, &password).map_err(|problem| reader.refuse(option, problem)).ok()
}

fn managed_identity(client_id: Option<String>, environment: Environment) -> Method {
    match environment("IDENTITY_ENDPOINT").zip(environment("IDENTITY_HEADER")) {
        Some((endpoint, secret)) => Method::Hosted { endpoint, secret, client_id },
        None => {
            let host = environment("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or_else(|| INSTANCE_METADATA.to_owned());
            let endpoint = format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/'));
            Method::Machine { endpoint, client_id }
        }
    }
}

/// Whether what is sent to `url` is encrypted or stays on this machine.
fn keeps_secrets(url: &str) -> bool {
    let Ok(url) = url.parse::<Uri>() else { return false };
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    url.scheme_str() == Some("https") || host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
