//! Each way to sign in, against a mock that stands for every endpoint.

use std::convert::Infallible;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use pillion_azure::Credential;
use pillion_core::{ErrorKind, OptionError, Options};
use ring::signature::{RSA_PSS_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const SCOPE: &str = "https://vault.azure.net/.default";
const IDS: [(&str, &str); 2] = [("azureTenantId", "tenant"), ("spnClientId", "client")];

type Pairs<'a> = &'a [(&'a str, &'a str)];

struct Mock {
    url: String,
    answer: Mutex<(u16, Value)>,
    requests: Mutex<Vec<Request<String>>>,
}

impl Mock {
    async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, answer) = (format!("http://{}", listener.local_addr().unwrap()), json!({"access_token": "token"}));
        let mock = Arc::new(Self { url, answer: Mutex::new((200, answer)), requests: Mutex::default() });
        let serving = mock.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let mock = serving.clone();
                let service = service_fn(move |request| mock.clone().serve(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        mock
    }

    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        self.requests.lock().push(Request::from_parts(head, body));
        let (status, answer) = self.answer.lock().clone();
        Ok(Response::builder().status(status).body(answer.to_string()).unwrap())
    }

    /// `IMDS_ENDPOINT` keeps the developer's own `az` out of the chain.
    fn read(&self, options: Pairs, variables: Pairs) -> Result<Credential, Vec<OptionError>> {
        let mocked = ["AZURE_AUTHORITY_HOST", "AZURE_POD_IDENTITY_AUTHORITY_HOST", "IMDS_ENDPOINT"];
        let environment = |name: &str| {
            let written = variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
            written.or_else(|| mocked.contains(&name).then(|| self.url.clone()))
        };
        let options: Options = options.iter().copied().collect();
        let mut reader = options.reader();
        let credential = Credential::read_in(&mut reader, &environment);
        reader.finish().map(|()| credential)
    }

    /// The one request with which these settings get a token.
    async fn sign_in(&self, options: Pairs<'_>, variables: Pairs<'_>) -> Request<String> {
        assert_eq!(self.read(options, variables).unwrap().token(SCOPE).await.unwrap().value, "token");
        let [request] = <[_; 1]>::try_from(std::mem::take(&mut *self.requests.lock())).unwrap();
        request
    }
}

fn assertion(request: &Request<String>) -> &str {
    request.body().split_once("jwt-bearer&client_assertion=").unwrap().1
}

fn openssl(folder: &Path, arguments: &str) -> Vec<u8> {
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output();
    let output = output.expect("openssl, from scripts/setup/servicebus.sh");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
async fn a_client_secret_is_sent_as_text() {
    let request = Mock::start().await.sign_in(&[IDS[0], IDS[1], ("clientSecret", "a&b=c+d~")], &[]).await;
    assert_eq!((request.method().as_str(), request.uri().path()), ("POST", "/tenant/oauth2/v2.0/token"));
    assert_eq!(
        request.body(),
        "grant_type=client_credentials&client_id=client&scope=https%3A%2F%2Fvault.azure.net%2F.default\
         &client_secret=a%26b%3Dc%2Bd~"
    );
}

#[tokio::test]
async fn a_certificate_signs_an_assertion_in_each_of_its_forms() {
    let (mock, folder) = (Mock::start().await, tempfile::tempdir().unwrap());
    let run = |arguments| openssl(folder.path(), arguments);
    let certificate = run("req -x509 -newkey rsa:2048 -nodes -keyout key.pem -subj /CN=app");
    std::fs::write(folder.path().join("cert.pem"), &certificate).unwrap();
    let pem = String::from_utf8([certificate, run("rsa -in key.pem -traditional")].concat()).unwrap();
    let pfx = run("pkcs12 -export -in cert.pem -inkey key.pem -passout pass:hunter2");
    // As Windows and Key Vault export it.
    run("pkcs12 -export -in cert.pem -inkey key.pem -passout pass:hunter2 -out old.pfx -keypbe PBE-SHA1-3DES \
         -certpbe PBE-SHA1-3DES -macalg sha1");
    run("x509 -in cert.pem -outform der -out cert.der");
    let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(run("dgst -sha256 -binary cert.der"));
    let public_key =
        UnparsedPublicKey::new(&RSA_PSS_2048_8192_SHA256, run("rsa -in key.pem -RSAPublicKey_out -outform der"));

    for (option, value) in [
        ("azureCertificate", format!("\u{feff}{}", pem.replace('\n', "\r\n"))),
        ("azureCertificate", BASE64_STANDARD.encode(&pfx)),
        ("azureCertificateFile", folder.path().join("old.pfx").display().to_string()),
    ] {
        let request =
            mock.sign_in(&[IDS[0], IDS[1], (option, &value), ("azureCertificatePassword", "hunter2")], &[]).await;
        let (signed, signature) = assertion(&request).rsplit_once('.').unwrap();
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        public_key.verify(signed.as_bytes(), &decode(signature)).unwrap();
        let parts =
            Vec::from_iter(signed.split('.').map(|part| serde_json::from_slice::<Value>(&decode(part)).unwrap()));
        assert_eq!(parts[0], json!({"alg": "PS256", "typ": "JWT", "x5t#S256": thumbprint}));
        assert_eq!(
            ["aud", "iss", "sub"].map(|claim| &parts[1][claim]),
            [&format!("{}/tenant/oauth2/v2.0/token", mock.url), "client", "client"]
        );
    }
    let unopened = mock.read(&[IDS[0], IDS[1], ("azureCertificate", &BASE64_STANDARD.encode(pfx))], &[]);
    assert!(unopened.err().unwrap()[0].problem.contains("azureCertificatePassword"));
}

#[tokio::test]
async fn workload_identity_reads_its_file_for_each_token() {
    let (mock, file) = (Mock::start().await, tempfile::NamedTempFile::new().unwrap());
    let variables = [("AZURE_FEDERATED_TOKEN_FILE", file.path().to_str().unwrap()), ("AZURE_TENANT_ID", "pods")];
    let credential = mock.read(&IDS, &variables).unwrap();
    for (scope, token) in [("a", "first"), ("b", "rotated")] {
        std::fs::write(&file, format!("{token}\n")).unwrap();
        credential.token(scope).await.unwrap();
        let request = mock.requests.lock().remove(0);
        assert_eq!((request.uri().path(), assertion(&request)), ("/pods/oauth2/v2.0/token", token));
    }
}

#[tokio::test]
async fn ids_without_a_secret_go_on_to_managed_identity() {
    let mock = Mock::start().await;
    let query = "resource=https%3A%2F%2Fvault.azure.net&client_id=client";
    let request =
        mock.sign_in(&IDS, &[("IDENTITY_ENDPOINT", &format!("{}/msi", mock.url)), ("IDENTITY_HEADER", "h")]).await;
    assert_eq!(request.uri().to_string(), format!("/msi?api-version=2019-08-01&{query}"));
    assert_eq!(request.headers()["x-identity-header"], "h");

    let request = mock.sign_in(&IDS, &[]).await;
    assert_eq!(request.uri().to_string(), format!("/metadata/identity/oauth2/token?api-version=2018-02-01&{query}"));
    assert_eq!(request.headers()["metadata"], "true");
}

#[tokio::test]
async fn a_refused_secret_ends_the_chain_and_says_why() {
    let mock = Mock::start().await;
    *mock.answer.lock() = (400, json!({"error_description": "AADSTS7000222: The secret has expired.\r\nTrace ID: 1"}));
    let credential = mock.read(&[IDS[0], IDS[1], ("azureClientSecret", "hunter2")], &[]).unwrap();
    let error = credential.token(SCOPE).await.err().unwrap();
    assert_eq!((error.kind, mock.requests.lock().len()), (ErrorKind::Denied, 1));
    assert!(error.cause.ends_with("The secret has expired.") && !error.cause.contains("hunter2"), "{error}");

    let error = mock.read(&[], &[]).unwrap().token(SCOPE).await.err().unwrap();
    assert!(error.cause.starts_with("found no way to sign in"), "{error}");
}

#[tokio::test]
async fn a_token_is_kept_and_outlasts_an_outage() {
    let mock = Mock::start().await;
    let expiry = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 10;
    *mock.answer.lock() = (200, json!({"access_token": "token", "expires_on": expiry.to_string()}));
    let credential = mock.read(&[], &[]).unwrap();
    let (first, second) = tokio::join!(credential.token(SCOPE), credential.token(SCOPE));
    assert_eq!((second.unwrap().value, mock.requests.lock().len()), ("token".to_owned(), 1));

    *mock.answer.lock() = (503, json!({}));
    tokio::time::sleep(first.unwrap().time_left() / 2 + Duration::from_millis(500)).await;
    assert_eq!(credential.token(SCOPE).await.unwrap().value, "token");
    assert_eq!(mock.requests.lock().len(), 2);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_at_once() {
    let mock = Mock::start().await;
    let cases: [(Pairs, Pairs, &str); 5] = [
        (&[("azureClientSecret", "hunter2"), IDS[1]], &[], "azureTenantId"),
        (&[("azureAuthMethods", "mi,hunter2")], &[], "azureAuthMethods"),
        (&[("entraIDAuthMethods", "spiffe, creds")], &[], "entraIDAuthMethods"),
        (&[("azureCloud", "hunter2")], &[], "azureCloud"),
        (&[], &[("AZURE_AUTHORITY_HOST", "http://login.invalid")], "azureEnvironment"),
    ];
    for (options, variables, option) in cases {
        let errors = mock.read(options, variables).err().expect(option);
        assert!(
            matches!(&errors[..], [error] if error.option == option && !error.problem.contains("hunter2")),
            "{errors:?}"
        );
    }
    assert_eq!(mock.read(&[("azureEnvironment", "AZURECHINA")], &[]).unwrap().cloud().vault_suffix, "vault.azure.cn");
}
