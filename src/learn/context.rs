//! Reads from a mail's header whether a mailing list, a forwarder or a bulk mailer has brought it,
//! and whether its sender is forged.
//!
//! A spammer can write any of these headers, so they are believed only where that keeps something
//! from being learned.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use regex::Regex;

use super::Objection;
use super::shared::{self, owner};
use crate::address::{Address, canonical_domain, has_known_suffix, is_private};
use crate::engine::SiteRules;
use crate::extract::{edge_hop, is_local_submission};
use crate::mail::{Excerpt, Headers, Mail, Value};
use crate::text::regex;

/// Where the site's own servers record the recipient.
const DELIVERY_HEADERS: [&str; 5] =
    ["delivered-to", "x-original-to", "envelope-to", "x-envelope-to", "original-recipient"];
/// Only the programs that run discussion lists write these.
const LIST_HEADERS: [&str; 4] = ["list-post", "mailing-list", "x-mailing-list", "x-beenthere"];
/// The list headers that newsletters carry too.
const NEWSLETTER_HEADERS: [&str; 5] =
    ["list-id", "list-unsubscribe", "list-subscribe", "list-help", "list-archive"];
const FORWARDER_HEADERS: [&str; 4] =
    ["x-forwarded-to", "x-forwarded-for", "resent-from", "resent-sender"];
const TRACE_HEADERS: [&str; 5] =
    ["received", "message-id", "in-reply-to", "references", "x-originating-ip"];
/// The most headers of one kind that are read, and the most hosts in one of them.
const MAX_VALUES: usize = 100;

static HOST: LazyLock<Regex> = LazyLock::new(|| regex(r"[a-z0-9-]+(\.[a-z0-9-]+)+"));
static RECEIVED_FOR: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?-u:\s)for(?-u:\s)+<?([!-:=?A-~]+@[a-z0-9.-]+)"));
/// The user part of a mailbox for reports, such as `abuse`, `spamtrap` or `report-phishing`.
static REPORT_MAILBOX: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(report[-._]?)?(abuse|spam|junk|phish|phishing|reports?)([-._]?(reports?|trap))?$")
});
/// The envelope senders of Mailman, Majordomo, Sympa, ezmlm and mlmmj.
static LIST_SENDER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^owner-|.[-+](bounces|owner|request|return)($|[-+])"));
/// An envelope sender that is made for one message or one recipient (VERP).
static VERP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(bounces?|return|msprvs1)($|[-+=._])|=[a-z0-9-]+\.[a-z]"));

/// What a mail's header shows about who is not the spammer.
#[derive(Debug, Default)]
pub struct Context {
    /// Mailboxes that are not the spammer's, as [`mailbox`] spells them.
    pub(super) addresses: HashMap<String, Objection>,
    /// Domains that are not the spammer's, as [`owner`] gives them.
    pub(super) domains: HashMap<String, Objection>,
    /// Why the envelope sender is not the spammer's.
    pub(super) envelope: Option<Objection>,
    /// Why the client is not the spammer's.
    pub(super) client: Option<Objection>,
    /// The client passed on what a host outside its own network had given it.
    pub(super) has_earlier_hop: bool,
    /// The mail was written in a provider's web mail.
    pub(super) is_web_mail: bool,
    /// The owners of the domains in DKIM signatures, which are not checked, and of an envelope
    /// sender that has passed SPF.
    pub(super) signers: Vec<String>,
}

/// An address without its tags.
pub(super) fn mailbox(address: &Address) -> String {
    address.mailboxes().pop().expect("an address has a key").to_string()
}

/// The host names and IP addresses in a mail's trace headers and message IDs.
pub(super) fn trace_hosts(headers: &Headers) -> Vec<String> {
    let mut hosts = Vec::new();
    for value in headers.lower_case(&TRACE_HEADERS).take(MAX_VALUES) {
        hosts.extend(HOST.find_iter(&value).map(|it| it.as_str().to_owned()));
    }
    hosts.retain(|it| has_known_suffix(it) || it.parse::<IpAddr>().is_ok());
    hosts
}

/// The recipients that servers have recorded. The sender may have forged the lower ones.
pub(super) fn delivered_to(headers: &Headers) -> Vec<Address<'static>> {
    let named =
        |value: String| Some(Address::parse(&RECEIVED_FOR.captures(&value)?[1]).into_owned());
    let mut all = headers.addresses(&DELIVERY_HEADERS);
    all.extend(headers.lower_case(&["received"]).take(MAX_VALUES).filter_map(named));
    all
}

/// Whether a mail was written within the site, or delivered to a mailbox that takes reports.
///
/// Any spam can attach or quote an innocent mail, so enclosed mails are believed only if this
/// holds. It reads only what the site's own servers have written.
pub fn is_report(headers: &Headers, site: &SiteRules) -> bool {
    let is_own_host = |address| is_private(address) || site.is_relay(address);
    let mailbox = headers.final_recipient();
    is_local_submission(&mut headers.raw(&["received"]), &is_own_host)
        || mailbox.is_some_and(|it| REPORT_MAILBOX.is_match(&it.local()))
}

impl Context {
    /// Reads the context of a mail. If `saved` is `None`, only its envelope and senders are used.
    pub fn of(mail: &Mail, saved: Option<&Excerpt>) -> Self {
        let (headers, mut context) =
            (saved.map(Excerpt::headers).unwrap_or_default(), Self::default());
        let author = mail.facts.iter().find_map(|fact| match &fact.value {
            Value::Address(address) if fact.origin.is_from() => Some(address),
            _ => None,
        });
        let delivered_to = delivered_to(&headers);
        delivered_to.iter().for_each(|address| context.spare(address, Objection::Own));
        if mail.client.is_authenticated {
            context.client = Some(Objection::Own);
            author.into_iter().for_each(|address| context.spare(address, Objection::Own));
        }
        context.read_delivery_path(&headers, mail.envelope_sender(), author);
        context.read_authentication(&headers, mail.envelope_sender(), author);
        context.is_web_mail = headers.has(&["x-originating-ip"])
            || headers.lower_case(&["received"]).any(|value| value.contains(" with http"));
        for address in headers.addresses(&["to", "cc"]) {
            // A spammer who hides the recipients often writes to himself.
            let has_author_domain =
                author.is_some_and(|it| owner(it.domain()) == owner(address.domain()));
            if !has_author_domain || delivered_to.is_empty() {
                context.spare(&address, Objection::Recipient);
            }
        }
        if let Some(client) = mail.client.address {
            let is_client = |value: &&[u8]| {
                edge_hop([*value].into_iter(), |_| false).is_some_and(|hop| hop.address == client)
            };
            let below = headers.raw(&["received"]).skip_while(|value| !is_client(value));
            context.has_earlier_hop =
                edge_hop(below, |ip| ip == client || is_private(ip)).is_some();
        }
        context
    }

    /// Keeps the address and its domain from being learned. An earlier objection to either stays.
    pub fn spare(&mut self, address: &Address, objection: Objection) {
        self.addresses.entry(mailbox(address)).or_insert(objection);
        self.spare_host(address.domain(), objection);
    }

    /// Keeps the host's domain from being learned. A provider is left out, so that a spammer's
    /// mailbox there can still be learned.
    fn spare_host(&mut self, host: &str, objection: Objection) {
        if !host.is_empty() && shared::objection(host) != Some(Objection::Provider) {
            self.domains.entry(owner(host).into()).or_insert(objection);
        }
    }

    /// Finds the mailing list, forwarder or bulk mailer that brought the mail.
    fn read_delivery_path(
        &mut self,
        headers: &Headers,
        envelope: Option<&Address>,
        author: Option<&Address>,
    ) {
        let envelope = envelope.filter(|address| !address.is_null());
        let original =
            envelope.map(|it| it.wrapped().last().unwrap_or_else(|| it.clone().into_owned()));
        let has_author_domain = original
            .as_ref()
            .zip(author)
            .is_some_and(|(one, other)| owner(one.domain()) == owner(other.domain()));
        let local = original.as_ref().map(Address::local).unwrap_or_default();
        let is_from_bulk_mailer = original
            .as_ref()
            .is_some_and(|it| shared::objection(it.domain()) == Some(Objection::BulkMailer));
        let is_list = headers
            .lower_case(&LIST_HEADERS)
            .any(|value| !value.starts_with("no ") && value != "no")
            || headers.lower_case(&["precedence"]).any(|value| value == "list")
                && !has_author_domain
            || headers.has(&["list-id"]) && !has_author_domain && !is_from_bulk_mailer
            || headers.has(&["list-id"]) && headers.has(&["x-original-from", "x-original-sender"])
            || LIST_SENDER.is_match(&local) && !has_author_domain;

        let resenders = headers.addresses(&FORWARDER_HEADERS);
        resenders.iter().for_each(|address| self.spare(address, Objection::Reporter));
        let wrapper =
            envelope.filter(|it| it.unwrapped().is_some() || it.local().contains("+caf_="));
        wrapper.into_iter().for_each(|it| self.spare_host(it.domain(), Objection::Relay));
        if wrapper.is_some() || !resenders.is_empty() {
            self.client.get_or_insert(Objection::Relay);
        }
        if local.contains("+caf_=") {
            // Gmail forwards under the address of its own user.
            self.envelope = Some(Objection::Relay);
        } else if is_list {
            self.envelope = Some(Objection::MailingList);
            let senders = headers.addresses(&["sender"]);
            let belongs_to_list =
                |it: &&Address| !has_author_domain || author.is_some_and(|own| own != *it);
            for address in original.iter().chain(&senders).filter(belongs_to_list) {
                self.spare(address, Objection::MailingList);
            }
            let values =
                headers.lower_case(&LIST_HEADERS).chain(headers.lower_case(&NEWSLETTER_HEADERS));
            for value in values.take(MAX_VALUES) {
                for host in HOST.find_iter(&value).take(MAX_VALUES) {
                    self.spare_host(host.as_str(), Objection::MailingList);
                }
            }
        } else if let Some(original) = &original
            && !has_author_domain
            && (is_from_bulk_mailer || VERP.is_match(&local) || headers.has(&["feedback-id"]))
        {
            self.envelope = Some(Objection::BulkMailer);
            self.spare(original, Objection::BulkMailer);
        }
        self.client = self.client.or(self.envelope);
    }

    /// Spares the senders that a server on the way has found to be forged.
    fn read_authentication(
        &mut self,
        headers: &Headers,
        envelope: Option<&Address>,
        author: Option<&Address>,
    ) {
        let results: String = headers.lower_case(&["authentication-results"]).collect();
        let spf = headers.lower_case(&["received-spf"]).next().unwrap_or_default();
        let fails_spf = ["fail", "softfail"]
            .iter()
            .any(|word| spf.starts_with(word) || results.contains(&format!("spf={word}")));
        let is_signed = results.contains("dmarc=pass") || results.contains("dkim=pass");
        if results.contains("dmarc=fail") || fails_spf && !is_signed {
            author.into_iter().for_each(|address| self.spare(address, Objection::Forged));
        }
        if fails_spf && is_signed {
            // A forwarder that keeps the envelope breaks SPF, and leaves the signature whole.
            self.client.get_or_insert(Objection::Relay);
        } else if fails_spf {
            envelope.into_iter().for_each(|address| self.spare(address, Objection::Forged));
        }
        let signer = |value: String| {
            let domain = value.split(';').find_map(|tag| tag.trim().strip_prefix("d="))?;
            Some(owner(&canonical_domain(domain.trim())).to_owned())
        };
        self.signers = headers.lower_case(&["dkim-signature"]).filter_map(signer).collect();
        let passed = envelope.filter(|_| spf.starts_with("pass") || results.contains("spf=pass"));
        self.signers.extend(passed.map(|address| owner(address.domain()).to_owned()));
    }
}
