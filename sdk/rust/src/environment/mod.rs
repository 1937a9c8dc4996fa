//! The variables that point unmodified clients at Keyleash.

mod trust;

use url::Url;

pub use self::trust::TrustFiles;
use crate::ServiceInfo;

const PROXY: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "CARGO_HTTP_PROXY"];
const REPLACE_ROOTS: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "npm_config_cafile",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
];
const ADD_TO_ROOTS: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT", "CODEX_CA_CERTIFICATE"];
/// No brackets and no ranges: httpx cannot parse them.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// `base_url` is what precedes `/s/SERVICE`. A service that is reached by base URL gets `base_url_key` as
/// its key, when one is given; every other key is a placeholder.
pub fn client_variables(
    proxy_url: &str,
    base_url: &str,
    base_url_key: Option<&str>,
    trust: &TrustFiles,
    services: &[ServiceInfo],
) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    let mut set = |names: &[&str], value: &str| {
        variables.extend(names.iter().map(|name| ((*name).to_owned(), value.to_owned())));
    };
    let direct = unproxied_hosts(services);
    set(&PROXY, proxy_url);
    set(&["NO_PROXY", "no_proxy"], &direct.join(","));
    set(&REPLACE_ROOTS, &trust.bundle.to_string_lossy());
    set(&ADD_TO_ROOTS, &trust.ca.to_string_lossy());
    set(&["NODE_USE_ENV_PROXY"], "1");
    set(&["AWS_EC2_METADATA_DISABLED"], "true");
    set(&["JAVA_TOOL_OPTIONS"], &java_options(proxy_url, &direct, trust));

    for service in services {
        if let Some(name) = &service.base_url_env {
            set(&[name], &format!("{base_url}/s/{}", service.name));
        }
        // An AWS client signs nothing without both of its keys.
        if service.env.as_deref() == Some("AWS_ACCESS_KEY_ID") {
            set(&["AWS_SECRET_ACCESS_KEY"], &placeholder(&service.name));
        }
        if let Some(name) = &service.env {
            let key = base_url_key.filter(|_| service.base_url_env.is_some());
            set(&[name], key.or(service.placeholder.as_deref()).unwrap_or(&placeholder(&service.name)));
        }
    }
    variables
}

/// What stands where the key of a service would be, unless the service names its own.
pub fn placeholder(service: &str) -> String {
    format!("keyleash-placeholder-{service}")
}

/// Loopback, less any name of it that a service uses.
fn unproxied_hosts(services: &[ServiceInfo]) -> Vec<&'static str> {
    let origins = services.iter().flat_map(|service| &service.origins);
    let urls: Vec<Url> = origins.filter_map(|origin| origin.parse().ok()).collect();
    let is_brokered =
        |name: &str| urls.iter().filter_map(Url::host_str).any(|host| host.trim_matches(['[', ']']) == name);
    LOOPBACK.into_iter().filter(|name| !is_brokered(name)).collect()
}

fn java_options(proxy_url: &str, direct: &[&str], trust: &TrustFiles) -> String {
    let mut options = vec![
        format!("-Djavax.net.ssl.trustStore=\"{}\"", trust.java.display()),
        format!("-Dhttp.nonProxyHosts={}", direct.join("|").replace("::1", "[::1]")),
        "-Djdk.http.auth.tunneling.disabledSchemes=".to_owned(),
    ];
    if let Ok(proxy) = Url::parse(proxy_url)
        && let (Some(host), Some(port)) = (proxy.host_str(), proxy.port_or_known_default())
    {
        for scheme in ["http", "https"] {
            options.push(format!("-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}"));
        }
    }
    options.join(" ")
}
