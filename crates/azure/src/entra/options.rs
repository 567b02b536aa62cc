//! Dapr's options for Entra ID, which every Azure component reads.

use pillion_core::OptionDoc;

const fn alias(name: &'static str) -> OptionDoc {
    OptionDoc::honoured(name, "", "Another name for the option that starts with azure.")
}

pub const ENTRA_OPTIONS: &[OptionDoc] = &[
    OptionDoc::honoured("azureTenantId", "", "The tenant of a client secret or certificate."),
    OptionDoc::honoured("azureClientId", "", "The application, or a user-assigned managed identity."),
    OptionDoc::honoured("azureClientSecret", "", "The application's secret."),
    OptionDoc::honoured("azureCertificate", "", "A certificate and its RSA key, as PEM text or PKCS #12 in base64."),
    OptionDoc::honoured("azureCertificateFile", "", "The same in a PEM or PKCS #12 file. It wins over the text."),
    OptionDoc::honoured("azureCertificatePassword", "", "The password of a PKCS #12 certificate."),
    OptionDoc::honoured("azureEnvironment", "AzurePublicCloud", "Or AzureChinaCloud or AzureUSGovernmentCloud."),
    OptionDoc::honoured("azureAuthMethods", "", "The ways to sign in, in order, between commas."),
    alias("spnTenantId"),
    alias("tenantId"),
    alias("spnClientId"),
    alias("clientId"),
    alias("spnClientSecret"),
    alias("clientSecret"),
    alias("spnCertificate"),
    alias("spnCertificateFile"),
    alias("spnCertificatePassword"),
    alias("azureCloud"),
    alias("azureADAuthMethods"),
    alias("entraIDAuthMethods"),
    alias("microsoftEntraIDAuthMethods"),
];

/// A driver's own options and [`ENTRA_OPTIONS`]. `N` is the sum of their lengths.
pub const fn with_entra_options<const N: usize>(own: &[OptionDoc]) -> [OptionDoc; N] {
    let mut all = [ENTRA_OPTIONS[0]; N];
    let (first, rest) = all.split_at_mut(own.len());
    first.copy_from_slice(own);
    rest.copy_from_slice(ENTRA_OPTIONS);
    all
}
