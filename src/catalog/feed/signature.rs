//! Signatures in minisign's format.

use std::io::{self, IsTerminal, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};
use serde::{Deserialize, Serialize};
use url::Url;

use super::download::{FeedClient, UnexpectedStatus};
use crate::config::FeedSettings;

pub const EXTENSION: &str = ".minisig";
const MAX_SIZE: ByteSize = ByteSize::kb(64);

/// Where minisign puts the signature of a file.
pub fn url_for(file: &Url) -> Url {
    let mut url = file.clone();
    url.set_path(&format!("{}{EXTENSION}", file.path()));
    url
}

/// The error for a signature file that the server does not have.
#[derive(Debug, thiserror::Error)]
pub enum NoSignature {
    #[error("its signature is missing, as on a mirror that is half copied")]
    NotCopied,
    #[error("public_key is set, and there is no signature")]
    Unsigned,
}

pub struct Signature(SignatureBox);

/// What a valid signature said about a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    /// The public key, as `public_key` writes it.
    key: String,
    /// The time of signing, from the trusted comment, where minisign puts it by default.
    timestamp: Option<u64>,
    /// The name of the signed file, also from the trusted comment.
    file: Option<String>,
}

impl Signature {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parsed = SignatureBox::from_string(&String::from_utf8_lossy(bytes));
        parsed
            .map(Self)
            .map_err(|cause| anyhow!("its signature is not in minisign's format: {cause}"))
    }

    pub fn fetch(client: &FeedClient, url: &Url, if_missing: NoSignature) -> Result<Self> {
        let answer = client.get(url).map_err(|error| {
            match error.downcast_ref().is_some_and(UnexpectedStatus::means_no_such_file) {
                true => error.context(if_missing),
                false => error.context("cannot fetch its signature"),
            }
        })?;
        Self::parse(&answer.bytes("its signature", MAX_SIZE)?)
    }

    pub fn verify(&self, keys: &[PublicKey], content: impl Read + Seek) -> Result<Signed> {
        let Some(key) = keys.iter().find(|key| key.keynum() == self.0.keynum()) else {
            let id: String = self.0.keynum().iter().rev().map(|it| format!("{it:02X}")).collect();
            bail!("its signature is by the key {id}, which is not in public_key")
        };
        ensure!(
            self.0.is_prehashed() || self.0.algorithm() != minisign::KeyAlgorithm::Ed25519,
            "its signature is in the legacy format; the publisher must sign with `minisign -S -H`"
        );
        let (is_quiet, prints_content, allows_legacy) = (true, false, false);
        minisign::verify(key, &self.0, content, is_quiet, prints_content, allows_legacy)
            .map_err(|_| anyhow!("its signature does not match its content"))?;
        let comment = self.0.trusted_comment()?;
        let value = |name| comment.split('\t').find_map(|field: &str| field.strip_prefix(name));
        Ok(Signed {
            key: key.to_base64(),
            timestamp: value("timestamp:").and_then(|seconds| seconds.parse().ok()),
            file: value("file:").map(str::to_owned),
        })
    }
}

impl Signed {
    pub fn is_trusted_by(&self, feed: &FeedSettings) -> bool {
        feed.public_keys.iter().any(|key| key.to_base64() == self.key)
    }

    /// Refuses a signature that is older than `last`, or was made for another file of the same
    /// publisher.
    pub fn check_follows(&self, last: &Self, feed: &FeedSettings) -> Result<()> {
        ensure!(
            self.timestamp >= last.timestamp,
            "its signature is older than that of the copy that serves, or names no time; \
             to go back to an old list, the publisher must sign it again"
        );
        // The name is compared only if it was the URL's own, since a name with a date in it changes
        // each time.
        if let (Some(file), Some(own)) = (&self.file, &last.file)
            && *own == feed.file_name()
        {
            ensure!(file == own, "its signature was made for another file, {file:?}");
        }
        Ok(())
    }
}

pub struct SigningKey(SecretKey);

impl SigningKey {
    /// Reads a secret key. If it has a password, this asks for that on the terminal.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::fs::read_to_string(path)?;
            let encoded = text.lines().nth(1).unwrap_or_default().trim();
            let bytes = data_encoding::BASE64.decode(encoded.as_bytes()).ok();
            let key = bytes.and_then(|bytes| SecretKey::from_bytes(&bytes).ok()).context(
                "it is no secret key; make one with `minisign -G -W -s feed.key -p feed.pub`",
            )?;
            if !key.is_encrypted() {
                return Ok(key);
            }
            ensure!(
                io::stdin().is_terminal(),
                "it has a password, and there is no terminal to ask on; remove it with `minisign -C -W -s FILE`"
            );
            Ok(SecretKeyBox::from(text).into_secret_key(None)?)
        };
        read().map(Self).with_context(|| format!("cannot use the key {}", path.display()))
    }

    pub fn public(&self) -> Result<PublicKey> {
        Ok(PublicKey::from_secret_key(&self.0)?)
    }

    pub fn sign(&self, content: &[u8]) -> Result<Vec<u8>> {
        let comment = Some("signature from bloomgate publish");
        Ok(minisign::sign(None, &self.0, content, None, comment)?.to_bytes())
    }
}
