//! Both ends of TLS, from PEM files.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{Acceptor, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::Semaphore;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{LazyConfigAcceptor, TlsAcceptor, TlsConnector};

use super::Stream;
use crate::config::TlsSettings;
use crate::daemon::answering_threads;

const KEY_MISMATCH: &str = "the key does not fit the certificate";

pub(super) fn acceptor(settings: &TlsSettings) -> Result<TlsAcceptor> {
    let verifier = match &settings.client_ca {
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(roots(path)?, provider()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&settings.certificate)?, private_key(&settings.key)?)
        .context(KEY_MISMATCH)?;
    Ok(Arc::new(config).into())
}

/// Makes the server's side of a TLS handshake. An RSA signature takes milliseconds, so it is made
/// off the threads that answer.
pub(super) async fn handshake(
    stream: Stream,
    tls: TlsAcceptor,
) -> io::Result<Box<TlsStream<Stream>>> {
    static SIGNERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(answering_threads()));
    let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let turn = SIGNERS.acquire().await;
    let sign = move || {
        let _turn = turn;
        hello.into_stream(tls.config().clone())
    };
    tokio::task::spawn_blocking(sign).await?.await.map(Box::new)
}

/// A TLS client that trusts only `ca`. `identity` is a certificate and its key, for a server that
/// asks for one.
pub fn connector(ca: &Path, identity: Option<(&Path, &Path)>) -> Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca)?);
    let config = match identity {
        Some((certificate, key)) => builder
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .context(KEY_MISMATCH)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn roots(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|root| roots.add(root))?;
    Ok(roots.into())
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .with_context(|| format!("cannot read a PEM key from {}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(all)
}
