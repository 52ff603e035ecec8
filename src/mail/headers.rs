//! The top-level headers of a saved mail, looked up by name.

use mail_parser::MessageParser;

use crate::address::{Address, header_addresses};
use crate::text::lossy;

/// The most addresses that one look-up returns.
const MAX_ADDRESSES: usize = 100;

/// Header names and raw values, from the top down. Names are compared without case.
#[derive(Default)]
pub struct Headers<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Headers<'a> {
    pub(super) fn parse(raw: &'a [u8]) -> Self {
        let parsed = MessageParser::new().default_header_raw().parse_headers(raw);
        let headers = parsed.iter().flat_map(|message| message.headers()).filter_map(|header| {
            let [name, value, end] = [header.offset_field, header.offset_start, header.offset_end];
            let name = raw.get(name as usize..value as usize)?.strip_suffix(b":")?;
            Some((name.trim_ascii(), raw.get(value as usize..end as usize)?))
        });
        Self(headers.collect())
    }

    /// Each header's name, and all that follows its colon.
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.0.iter().copied()
    }

    /// The trimmed values of the headers that have one of these names.
    pub fn raw(&self, names: &[&str]) -> impl Iterator<Item = &'a [u8]> {
        let named = self.iter().filter(|(name, _)| is_one_of(name, names));
        named.map(|(_, value)| value.trim_ascii())
    }

    /// The trimmed value of the topmost header with this name.
    pub fn first(&self, name: &str) -> Option<&'a [u8]> {
        self.raw(&[name]).next()
    }

    pub fn lower_case(&self, names: &[&str]) -> impl Iterator<Item = String> {
        self.raw(names).map(|value| lossy(value).to_ascii_lowercase())
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.raw(names).next().is_some()
    }

    pub fn addresses(&self, names: &[&str]) -> Vec<Address<'static>> {
        let all = self.raw(names).flat_map(header_addresses).take(MAX_ADDRESSES);
        all.map(|text| Address::parse(&text).into_owned()).collect()
    }

    /// The mailbox that the last server delivered to. Headers below that server's `Received` line
    /// do not count, since the sender may have written them.
    pub fn final_recipient(&self) -> Option<Address<'static>> {
        let mut own = self.iter().take_while(|(name, _)| !is_one_of(name, &["received"]));
        let (_, value) = own.find(|(name, _)| is_one_of(name, &["delivered-to", "envelope-to"]))?;
        Some(Address::parse(lossy(value).trim()).into_owned())
    }

    /// Whether a mail server has written the mail, to report on a delivery. An empty envelope
    /// sender alone does not show that, since spam uses it too.
    pub fn is_bounce(&self) -> bool {
        let authors = self.addresses(&["from"]);
        let is_from = |user: &str| authors.iter().any(|it| it.local().starts_with(user));
        let has_no_sender = self.first("return-path").is_some_and(|value| value == b"<>");
        let is_status_report = |value: String| {
            value.contains("delivery-status")
                || value.starts_with("multipart/report") && !value.contains("feedback-report")
        };
        is_from("mailer-daemon")
            || is_from("microsoftexchange")
            || has_no_sender && (is_from("postmaster") || self.has(&["auto-submitted"]))
            || self.has(&["x-failed-recipients"])
            || self.lower_case(&["content-type"]).any(is_status_report)
    }
}

fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
}
