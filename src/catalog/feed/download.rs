//! Asking a feed's server, within the limits of time and size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use reqwest::blocking::{Client, Response};
use reqwest::{Certificate, StatusCode, header, redirect};
use serde::{Deserialize, Serialize};

use super::secrets::read_token;
use crate::config::FeedSettings;
use crate::index;
use crate::list::decompressed;

const MAX_REDIRECTS: usize = 5;
/// A compressed file may be compressed once more on its way.
const MAX_LAYERS: usize = 2;

/// What lets the server answer "not modified" next time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

/// Writes the decompressed list into the file. Nothing if the server confirms the known one.
pub fn download(
    feed: &FeedSettings,
    known: Option<&Validators>,
    mut file: &File,
) -> Result<Option<Validators>> {
    let response = ask(feed, known)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_MODIFIED if known.is_some() => return Ok(None),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!("the server answered {status}; check the URL and token_file")
        }
        status => bail!("the server answered {status}"),
    }
    let text_of = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let validators =
        Validators { etag: text_of(header::ETAG), last_modified: text_of(header::LAST_MODIFIED) };
    let length = response.content_length();
    ensure!(length.is_none_or(|length| length <= feed.max_size.0), TooLarge(feed.max_size));
    let is_framed = length.is_some() || response.headers().contains_key(header::TRANSFER_ENCODING);

    let failed = |error| body_failure(feed, error);
    let (mut body, is_compressed) = unpacked(Box::new(response), feed.max_size).map_err(failed)?;
    let mut size = 0;
    while let piece @ [_, ..] = body.fill_buf().map_err(failed)? {
        file.write_all(piece).context("cannot store the answer in the state directory")?;
        let count = piece.len();
        body.consume(count);
        size += count as u64;
    }
    ensure!(size > 0, "the answer is empty");
    ensure!(
        is_framed || is_compressed || index::is_index(file)? || ends_a_line(file, size)?,
        "the answer names no length and ends in the middle of a line, as if cut off"
    );
    Ok(Some(validators))
}

/// Redirects are followed here, so that each step decides anew whether it gets the token.
fn ask(feed: &FeedSettings, known: Option<&Validators>) -> Result<Response> {
    let (client, deadline) = (client(feed)?, Instant::now() + feed.timeout);
    let token = feed.token_file.as_deref().map(read_token).transpose()?;
    let Validators { etag, last_modified } = known.cloned().unwrap_or_default();
    let mut url = feed.url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = client
            .get(url.clone())
            .header(header::ACCEPT_ENCODING, "gzip, zstd")
            .timeout(deadline.saturating_duration_since(Instant::now()));
        if let Some(token) = token.as_ref().filter(|_| url.origin() == feed.url.origin()) {
            request = request.bearer_auth(token);
        }
        for (name, value) in
            [(header::IF_NONE_MATCH, &etag), (header::IF_MODIFIED_SINCE, &last_modified)]
        {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let response = request.send().map_err(|error| match error.is_timeout() {
            true => too_slow(feed),
            false => anyhow!("no answer: {}", anyhow::Error::new(error.without_url()).root_cause()),
        })?;
        if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
            return Ok(response);
        }
        let location = response.headers().get(header::LOCATION);
        url = location
            .and_then(|location| url.join(location.to_str().ok()?).ok())
            .context("the server redirects without saying where to")?;
        ensure!(url.scheme() == "https", "the server redirects to a URL that is not https");
    }
    bail!("the server redirects more than {MAX_REDIRECTS} times")
}

/// Made for each fetch, so that a renewed `ca_file` counts and no thread idles in between.
fn client(feed: &FeedSettings) -> Result<Client> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    // This fails only if a provider is there already.
    _ = provider.install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("bloomgate/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    if let Some(path) = &feed.ca_file {
        let name = path.display();
        let pem = std::fs::read(path).with_context(|| format!("cannot read ca_file {name}"))?;
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_only(
            roots.with_context(|| format!("ca_file {name} holds no PEM certificate"))?,
        );
    }
    builder.build().context("cannot set up TLS; install ca-certificates, or check ca_file")
}

fn too_slow(feed: &FeedSettings) -> anyhow::Error {
    let limit = humantime::format_duration(feed.timeout);
    anyhow!("the answer took longer than {limit}; raise timeout if the server is just slow")
}

fn body_failure(feed: &FeedSettings, error: io::Error) -> anyhow::Error {
    let inner = error.get_ref();
    if inner.is_some_and(|inner| inner.is::<TooLarge>()) {
        return error.into();
    }
    if inner.and_then(|inner| inner.downcast_ref()).is_some_and(reqwest::Error::is_timeout) {
        return too_slow(feed);
    }
    anyhow!("the answer is cut off or damaged: {}", anyhow::Error::new(error).root_cause())
}

/// In UTF-8 or UTF-16. JSON shows by itself whether it is whole.
fn ends_a_line(file: &File, size: u64) -> io::Result<bool> {
    let mut last = [0];
    file.read_exact_at(&mut last, size - 1)?;
    Ok(b"\n\r\0]}".contains(&last[0]))
}

type Body = Box<dyn Read + Send>;

/// Leaves nothing for the list reader to decompress, since that knows no limit.
fn unpacked(mut body: Body, limit: ByteSize) -> io::Result<(BufReader<Body>, bool)> {
    for layer in 0..=MAX_LAYERS {
        let (inner, was_compressed) =
            decompressed(Box::new(Limited { inner: body, read: 0, limit }))?;
        if !was_compressed {
            return Ok((BufReader::with_capacity(1 << 18, inner), layer > 0));
        }
        body = inner;
    }
    Err(io::Error::other("it is compressed over and over"))
}

#[derive(Debug, thiserror::Error)]
#[error("the list is larger than {}; raise max_size if that is right", .0.display().si())]
struct TooLarge(ByteSize);

/// Unlike [`Read::take`], it fails at the limit.
struct Limited {
    inner: Body,
    read: u64,
    limit: ByteSize,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit.0 {
            Err(io::Error::other(TooLarge(self.limit)))
        } else {
            Ok(count)
        }
    }
}
