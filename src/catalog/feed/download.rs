//! Asking a feed's server, within the limits of time and size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use reqwest::blocking::{self, Response};
use reqwest::header::{self, HeaderMap, HeaderName};
use reqwest::{Certificate, Method, StatusCode, redirect};
use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::secrets::read_token;
use crate::catalog::source::RetryAfter;
use crate::config::FeedSettings;
use crate::index;
use crate::list::decompressed;

const MAX_REDIRECTS: usize = 5;
/// How often an answer may be compressed: once as a file, and once more by HTTP.
const MAX_LAYERS: usize = 2;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// How long a file can change and keep its validators. Dates count whole seconds, and most servers
/// make their `ETag` of the date and the length.
const DATE_STEP: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 1 << 18;

/// The `ETag` and date of an answer, for a conditional request next time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
    /// The hash of the URL that gave the validators, if a redirect led there. They are sent to no
    /// other URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    redirected_to: Option<u64>,
}

/// An HTTP status that brings no file.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}{advice}", advice = self.advice())]
pub struct UnexpectedStatus(StatusCode);

impl UnexpectedStatus {
    /// Whether the file is missing. Object stores answer 403 for a name that they lack.
    pub fn means_no_such_file(&self) -> bool {
        matches!(self.0, StatusCode::NOT_FOUND | StatusCode::GONE | StatusCode::FORBIDDEN)
    }

    fn advice(&self) -> &str {
        let is_locked_out = matches!(self.0, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if is_locked_out { "; check the URL and token_file" } else { "" }
    }
}

/// The HTTP client of one refresh. It is made anew each time, so that a renewed token or `ca_file`
/// is used and no thread idles in between.
pub struct FeedClient<'a> {
    feed: &'a FeedSettings,
    http: blocking::Client,
    token: Option<String>,
}

impl<'a> FeedClient<'a> {
    pub fn new(feed: &'a FeedSettings) -> Result<Self> {
        let token = feed.token_file.as_deref().map(read_token).transpose()?;
        Ok(Self { feed, http: http_client(feed)?, token })
    }

    pub fn get(&self, url: &Url) -> Result<Download<'a>> {
        self.get_if_changed(url, None)?.context("the server answered 304 unasked")
    }

    /// Asks for the file. `None` if the server confirms that the `known` one is current.
    pub fn get_if_changed(
        &self,
        url: &Url,
        known: Option<&Validators>,
    ) -> Result<Option<Download<'a>>> {
        let (response, end) = self.follow(Method::GET, url, known)?;
        let known = known.filter(|known| known.redirected_to == redirect_hash(url, &end));
        match (response.status(), known) {
            (StatusCode::OK, _) => {
                let validators = validators(response.headers(), redirect_hash(url, &end));
                Ok(Some(Download { feed: self.feed, response, validators, url: end }))
            }
            (StatusCode::NOT_MODIFIED, Some(known)) => {
                self.is_rolled_back(&end, known, &response).then(|| self.get(url)).transpose()
            }
            (status, _) => Err(match retry_after(response.headers()) {
                Some(wait) => anyhow!(UnexpectedStatus(status)).context(RetryAfter(wait)),
                None => anyhow!(UnexpectedStatus(status)),
            }),
        }
    }

    /// Whether a "not modified" hides an older file that was put back. Most servers answer so when
    /// they are asked by date alone.
    fn is_rolled_back(&self, url: &Url, known: &Validators, confirmation: &Response) -> bool {
        let date_in = |response: &Response| text_of(response.headers(), header::LAST_MODIFIED);
        let ask = || date_in(&self.follow(Method::HEAD, url, None).ok()?.0);
        let differs =
            |date: &String| date_in(confirmation).or_else(ask).is_some_and(|now| now != *date);
        known.etag.is_none() && known.last_modified.as_ref().is_some_and(differs)
    }

    /// Sends a request and follows its redirects, deciding at each step whether credentials and
    /// validators go along. Returns the last response and its URL.
    fn follow(
        &self,
        method: Method,
        start: &Url,
        known: Option<&Validators>,
    ) -> Result<(Response, Url)> {
        let (mut url, deadline) = (start.clone(), Instant::now() + self.feed.timeout);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self
                .request(method.clone(), url.clone())
                .timeout(deadline.saturating_duration_since(Instant::now()));
            if let Some(known) = known.filter(|it| it.redirected_to == redirect_hash(start, &url)) {
                let conditions = [
                    (header::IF_NONE_MATCH, &known.etag),
                    (header::IF_MODIFIED_SINCE, &known.last_modified),
                ];
                for (name, value) in conditions {
                    if let Some(value) = value {
                        request = request.header(name, value);
                    }
                }
            }
            let response = request.send().map_err(|error| match error.is_timeout() {
                true => too_slow(self.feed),
                false => {
                    anyhow!("no answer: {}", anyhow::Error::new(error.without_url()).root_cause())
                }
            })?;
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok((response, url));
            }
            url = text_of(response.headers(), header::LOCATION)
                .and_then(|location| url.join(&location).ok())
                .context("the server redirects without saying where to")?;
            ensure!(url.scheme() == "https", "the server redirects to a URL that is not https");
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }

    /// Builds a request, with credentials only if it goes to the source's own host and port.
    fn request(&self, method: Method, mut url: Url) -> blocking::RequestBuilder {
        let source = &self.feed.url;
        let is_home = url.origin() == source.origin();
        if is_home {
            // These fail only for a URL without a host.
            _ = url.set_username(source.username());
            _ = url.set_password(source.password());
        }
        // A signature covers the bytes as the publisher wrote them, so a signed list is asked for
        // unencoded.
        let encodings = if self.feed.public_keys.is_empty() { "gzip, zstd" } else { "identity" };
        let request = self.http.request(method, url).header(header::ACCEPT_ENCODING, encodings);
        match self.token.as_ref().filter(|_| is_home) {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }
}

fn http_client(feed: &FeedSettings) -> Result<blocking::Client> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    // This fails only if a provider is there already.
    _ = provider.install_default();
    let mut builder = blocking::Client::builder()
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

fn redirect_hash(start: &Url, end: &Url) -> Option<u64> {
    (start != end).then(|| xxh3_64(end.as_str().as_bytes()))
}

fn text_of(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    String::from_utf8(headers.get(name)?.as_bytes().into()).ok()
}

fn date_of(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(&text_of(headers, name)?).ok()
}

/// The answer's validators. They are left empty for a file so new that it could change again and
/// keep them.
fn validators(headers: &HeaderMap, redirected_to: Option<u64>) -> Validators {
    let dates = date_of(headers, header::DATE).zip(date_of(headers, header::LAST_MODIFIED));
    let distance = |(now, written): (SystemTime, _)| {
        now.duration_since(written).unwrap_or_else(|early| early.duration())
    };
    if dates.is_some_and(|dates| distance(dates) <= DATE_STEP) {
        return Validators::default();
    }
    let [etag, last_modified] =
        [header::ETAG, header::LAST_MODIFIED].map(|it| text_of(headers, it));
    Validators { etag, last_modified, redirected_to }
}

/// The wait that `Retry-After` asks for. A date is measured against the server's own clock.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let until_date = || {
        let now = date_of(headers, header::DATE).unwrap_or_else(SystemTime::now);
        Some(date_of(headers, header::RETRY_AFTER)?.duration_since(now).ok()?.as_secs())
    };
    let seconds = text_of(headers, header::RETRY_AFTER)?.parse().ok().or_else(until_date)?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

type Body = Box<dyn Read + Send>;

/// A file whose body has not been read yet.
pub struct Download<'a> {
    feed: &'a FeedSettings,
    response: Response,
    pub validators: Validators,
    /// The URL that answered, after redirects.
    pub url: Url,
}

impl Download<'_> {
    /// Writes the list into the file, decompressed.
    pub fn save_list(self, file: &File) -> Result<()> {
        let (feed, headers) = (self.feed, self.response.headers());
        let is_framed = self.response.content_length().is_some()
            || headers.contains_key(header::TRANSFER_ENCODING);
        let (size, was_compressed) = unpack_list(feed, self.body()?, file)?;
        ensure!(
            is_framed || was_compressed || index::is_index(file)? || ends_a_line(file, size)?,
            "the answer names no length and ends in the middle of a line, as if cut off"
        );
        Ok(())
    }

    /// Writes the body as it was sent, without decompressing it.
    pub fn save_as_sent(self, file: &File) -> Result<()> {
        let feed = self.feed;
        copy(feed, Limited::boxed(self.body()?, feed.max_size), file).map(drop)
    }

    /// Writes the file without HTTP's content encoding. It stops one byte past `limit`, so that the
    /// caller can tell that the file is too long.
    pub fn save(self, limit: u64, out: impl Write) -> Result<()> {
        let encoding = text_of(self.response.headers(), header::CONTENT_ENCODING);
        let (feed, mut body) =
            (self.feed, Limited::boxed(Box::new(self.response), self.feed.max_size));
        if encoding.is_some_and(|encoding| encoding != "identity") {
            body = decompressed(body).map_err(|error| body_failure(feed, error))?.0;
        }
        copy(feed, Box::new(body.take(limit.saturating_add(1))), out).map(drop)
    }

    /// Reads a small file into memory. Messages call it `name`.
    pub fn bytes(self, name: &str, limit: ByteSize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.save(limit.0, &mut bytes)?;
        ensure!(bytes.len() as u64 <= limit.0, "{name} is larger than {}", limit.display().si());
        Ok(bytes)
    }

    fn body(self) -> Result<Body> {
        TooLarge::check(self.response.content_length().unwrap_or(0), self.feed)?;
        Ok(Box::new(self.response))
    }
}

/// Decompresses the list fully, within `max_size`, since the list reader would know no limit.
/// Returns its size, and whether it was compressed.
pub fn unpack_list(feed: &FeedSettings, mut body: Body, file: &File) -> Result<(u64, bool)> {
    for layer in 0..=MAX_LAYERS {
        let (inner, was_compressed) = decompressed(Limited::boxed(body, feed.max_size))
            .map_err(|error| body_failure(feed, error))?;
        if !was_compressed {
            let size = copy(feed, inner, file)?;
            ensure!(size > 0, "the answer is empty");
            return Ok((size, layer > 0));
        }
        body = inner;
    }
    bail!("the answer is compressed over and over")
}

/// Copies the body. Unlike [`io::copy`], it reports a failed read and a failed write differently.
fn copy(feed: &FeedSettings, body: Body, mut out: impl Write) -> Result<u64> {
    let (mut body, mut size) = (BufReader::with_capacity(BUFFER_BYTES, body), 0);
    while let piece @ [_, ..] = body.fill_buf().map_err(|error| body_failure(feed, error))? {
        out.write_all(piece).context("cannot store the answer in the state directory")?;
        let count = piece.len();
        body.consume(count);
        size += count as u64;
    }
    Ok(size)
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

/// Whether the file ends with a line break, in UTF-8 or UTF-16, or as JSON does.
fn ends_a_line(file: &File, size: u64) -> io::Result<bool> {
    let mut last = [0];
    file.read_exact_at(&mut last, size - 1)?;
    Ok(b"\n\r\0]}".contains(&last[0]))
}

#[derive(Debug, thiserror::Error)]
#[error("the list is larger than {}; raise max_size if that is right", .0.display().si())]
pub struct TooLarge(ByteSize);

impl TooLarge {
    pub fn check(bytes: u64, feed: &FeedSettings) -> Result<(), Self> {
        if bytes > feed.max_size.0 { Err(Self(feed.max_size)) } else { Ok(()) }
    }
}

/// A reader that fails past its limit, where [`Read::take`] would just end.
struct Limited {
    inner: Body,
    read: u64,
    limit: ByteSize,
}

impl Limited {
    fn boxed(inner: Body, limit: ByteSize) -> Body {
        Box::new(Self { inner, read: 0, limit })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "Fri, 01 Jan 2027 12:00:00 GMT";

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        let parsed =
            |&(name, value): &(_, &str)| (HeaderName::from_static(name), value.parse().unwrap());
        pairs.iter().map(parsed).collect()
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_a_day() {
        for (value, seconds) in [
            ("120", Some(120)),
            ("Fri, 01 Jan 2027 12:05:00 GMT", Some(300)),
            ("99999999999", Some(24 * 3600)),
            ("Fri, 01 Jan 2027 11:00:00 GMT", None),
            ("soon", None),
        ] {
            let wait = retry_after(&headers(&[("date", NOON), ("retry-after", value)]));
            assert_eq!(wait, seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[test]
    fn a_file_of_this_very_second_has_no_validators() {
        for (written, is_kept) in [(NOON, false), ("Fri, 01 Jan 2027 11:59:58 GMT", true)] {
            let all = headers(&[("date", NOON), ("last-modified", written), ("etag", "\"1\"")]);
            assert_eq!(validators(&all, None).etag.is_some(), is_kept);
        }
    }
}
