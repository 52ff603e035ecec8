//! Gathering the facts and recipients of a whole message, within limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use super::fact::{Fact, Value};
use crate::address::{Address, header_addresses};
use crate::entry::{Field, FieldSet};
use crate::extract::{self, Link, LinkLimit, LinkScanner, MAX_LINKS};
use crate::text::lossy;
use crate::verdict::Origin;

/// The longest header that names senders. It is well below the 60,000 bytes at which Postfix
/// silently cuts a header.
const MAX_SENDER_HEADER_BYTES: usize = 32 << 10;
/// The most values of one field: senders, display names or subjects.
const MAX_VALUES: usize = 1000;
const MAX_VALUE_BYTES: usize = 256 << 10;
const MAX_HEADER_LINES: usize = 10_000;
const MAX_HEADER_BYTES: usize = 2 << 20;
const MAX_RECIPIENT_BYTES: usize = 4 << 20;
const MAX_RECIPIENTS: usize = 50_000;
const MAX_MESSAGE_ID_BYTES: usize = 998;

/// The parts of a message that are worth gathering.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub fields: FieldSet,
    /// The headers whose addresses are senders. No name occurs twice, in any case.
    pub sender_headers: Vec<Arc<str>>,
}

impl Selection {
    pub fn add_sender_header(&mut self, name: &Arc<str>) {
        if self.sender_header(name.as_bytes()).is_none() {
            self.sender_headers.push(name.clone());
        }
    }

    /// The header's name as the settings spell it, if its addresses are wanted.
    fn sender_header(&self, name: &[u8]) -> Option<&Arc<str>> {
        self.sender_headers.iter().find(|header| header.as_bytes().eq_ignore_ascii_case(name))
    }
}

/// A limit that a message has passed, so that something listed might go unseen.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Overrun {
    #[error("a header that names senders is longer than {MAX_SENDER_HEADER_BYTES} bytes")]
    SenderHeader,
    #[error("the message has more than {} {}s, or too long ones", limits_of(*.0).0, .0)]
    Values(Field),
    #[error(transparent)]
    Links(LinkLimit),
    #[error("the message has too many addresses")]
    Addresses,
    #[error("the message brings too many copies of the tag header")]
    Tags,
    #[error("the headers or the body are not in base64")]
    Encoding,
    #[error("the mail server cannot pass on the whole body")]
    BodyCut,
    #[error("too many large messages are under way")]
    Memory,
}

/// Collects the facts of a message as its envelope, headers and body arrive.
#[derive(Default)]
pub struct MailBuilder {
    /// The facts so far, the envelope sender first.
    pub facts: SmallVec<[Fact<'static>; 3]>,
    pub recipients: SmallVec<[Address<'static>; 1]>,
    pub message_id: SmallVec<[u8; 96]>,
    /// Why the message as a whole cannot be judged.
    pub overrun: Option<Overrun>,
    /// For each field, why some of its facts are missing.
    overruns: [Option<Overrun>; Field::ALL.len()],
    /// Some recipients passed a limit and are missing from `recipients`.
    pub has_lost_recipients: bool,
    /// For each field, the number of its facts and their bytes.
    sizes: [(usize, usize); Field::ALL.len()],
    recipient_bytes: usize,
    links: Option<Box<LinkScanner>>,
    /// The most memory that the link scanner has held.
    link_bytes: usize,
    memory: MemoryBudget,
}

impl MailBuilder {
    pub fn add_sender(&mut self, address: Address, origin: Origin) {
        let bytes = address.received().len();
        let is_envelope = origin == Origin::Envelope;
        self.add(Field::Sender, bytes, || Fact::sender(address.into_owned(), origin));
        if is_envelope {
            self.overrun = self.overrun.or(self.overruns[Field::Sender as usize]);
        }
    }

    fn add_text(&mut self, field: Field, text: Vec<u8>, header: &[u8]) {
        let origin = Origin::Header(lossy(header).into());
        self.add(field, text.len(), || Fact { field, value: Value::Text(text.into()), origin });
    }

    /// Adds a fact of this size, or notes an overrun of its field.
    #[inline]
    fn add(&mut self, field: Field, bytes: usize, fact: impl FnOnce() -> Fact<'static>) {
        let (most, most_bytes) = limits_of(field);
        let (count, total) = &mut self.sizes[field as usize];
        if *count == most || *total + bytes > most_bytes {
            self.overruns[field as usize] = Some(Overrun::Values(field));
        } else if self.memory.take(memory_for(bytes)) {
            (*count, *total) = (*count + 1, *total + bytes);
            self.facts.push(fact());
        } else {
            self.overruns[field as usize] = Some(Overrun::Memory);
        }
    }

    /// Adds a recipient who cannot be refused alone. Past a limit, the whole message has an
    /// overrun.
    pub fn add_recipient(&mut self, address: Address) {
        if let Err(overrun) = self.try_add_recipient(address) {
            (self.overrun, self.has_lost_recipients) = (Some(overrun), true);
        }
    }

    /// Adds a recipient, or returns the limit that this would pass.
    pub fn try_add_recipient(&mut self, address: Address) -> Result<(), Overrun> {
        let bytes = self.recipient_bytes + address.received().len();
        if self.recipients.len() == MAX_RECIPIENTS || bytes > MAX_RECIPIENT_BYTES {
            return Err(Overrun::Addresses);
        }
        if !self.memory.take(memory_for(address.received().len())) {
            return Err(Overrun::Memory);
        }
        self.recipient_bytes = bytes;
        self.recipients.push(address.into_owned());
        Ok(())
    }

    /// Takes a top-level header with its raw value: all that follows the colon.
    pub fn add_header(&mut self, name: &[u8], value: &[u8], selection: &Selection) {
        let name = name.trim_ascii();
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        let wants = |field| selection.fields.contains(field);
        if let Some(name) = selection.sender_header(name) {
            self.add_senders_in(name, value);
        } else if is("Message-ID") {
            let id = value.trim_ascii();
            self.message_id = SmallVec::from_slice(&id[..id.len().min(MAX_MESSAGE_ID_BYTES)]);
        }
        if wants(Field::Name) && is("From") {
            if value.len() > MAX_SENDER_HEADER_BYTES {
                self.overruns[Field::Name as usize] = Some(Overrun::SenderHeader);
            } else {
                let names = extract::display_names(value).into_iter();
                names.for_each(|text| self.add_text(Field::Name, text.into(), name));
            }
        }
        if wants(Field::Subject) && is("Subject") {
            self.add_text(Field::Subject, extract::subject(value).into(), name);
        }
        if wants(Field::Header) {
            self.add_text(Field::Header, unfolded_line(name, value), name);
        }
        if wants(Field::Link) {
            self.scan_links(|links| links.header(name, value));
        }
    }

    fn add_senders_in(&mut self, name: &Arc<str>, value: &[u8]) {
        if value.len() > MAX_SENDER_HEADER_BYTES {
            self.overruns[Field::Sender as usize] = Some(Overrun::SenderHeader);
        } else if self.overruns[Field::Sender as usize].is_none() {
            for address in header_addresses(value) {
                self.add_sender(Address::parse(&address), Origin::Header(name.clone()));
            }
        }
    }

    /// Takes the next part of the body, cut anywhere.
    pub fn add_body(&mut self, chunk: &[u8], selection: &Selection) {
        if selection.fields.contains(Field::Link) {
            self.scan_links(|links| links.body(chunk));
        }
    }

    fn scan_links(&mut self, scan: impl FnOnce(&mut LinkScanner)) {
        if self.overruns[Field::Link as usize].is_some() {
            return;
        }
        let links = self.links.get_or_insert_default();
        scan(links);
        let growth = links.held_bytes().saturating_sub(self.link_bytes);
        self.link_bytes += growth;
        if !self.memory.take(growth) {
            self.links = None;
            self.overruns[Field::Link as usize] = Some(Overrun::Memory);
        }
    }

    /// Adds the links, once the body is whole.
    pub fn end_body(&mut self) {
        if let Some(scanner) = self.links.take() {
            self.add_links(scanner.finish());
        }
    }

    pub(super) fn add_links(&mut self, links: Result<Vec<Link>, LinkLimit>) {
        match links {
            Ok(links) => {
                for fact in links.into_iter().map(Fact::link) {
                    self.add(Field::Link, fact.value.received().len(), || fact);
                }
            }
            Err(limit) => self.overruns[Field::Link as usize] = Some(Overrun::Links(limit)),
        }
    }

    /// The fields of which some facts are missing, and why.
    pub fn field_overruns(&self) -> impl Iterator<Item = (Field, Overrun)> {
        Field::ALL.into_iter().filter_map(|field| Some((field, self.overruns[field as usize]?)))
    }

    pub fn count_of(&self, field: Field) -> usize {
        self.sizes[field as usize].0
    }
}

/// How many facts of a field a message may have, and how many bytes in them.
fn limits_of(field: Field) -> (usize, usize) {
    match field {
        Field::Header => (MAX_HEADER_LINES, MAX_HEADER_BYTES),
        // The mail's text and its attached text files each have a limit of their own.
        Field::Link => (2 * MAX_LINKS, MAX_HEADER_BYTES),
        _ => (MAX_VALUES, MAX_VALUE_BYTES),
    }
}

/// The memory that a fact of this size takes. An address is kept twice: as received and as parsed.
fn memory_for(bytes: usize) -> usize {
    2 * bytes + size_of::<Fact>()
}

fn unfolded_line(name: &[u8], value: &[u8]) -> Vec<u8> {
    let mut line = Vec::with_capacity(name.len() + 1 + value.len());
    line.extend_from_slice(name);
    line.push(b':');
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\r', b'\n', value).chain([value.len()]) {
        line.extend_from_slice(&value[start..end]);
        start = end + 1;
    }
    line
}

/// The memory that each message can always use. It is enough for ordinary mail.
const OWN_BYTES: usize = 16 << 10;
/// The memory that all messages share once they exceed [`OWN_BYTES`].
const SHARED_BYTES: usize = 64 << 20;

/// How much of [`SHARED_BYTES`] is in use.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// One message's share of the memory for messages under way, which is returned on drop.
///
/// A message that finds none left is deferred. Closing its connection instead would make a mail
/// server that fails open accept it unchecked.
#[derive(Default)]
pub struct MemoryBudget {
    used: usize,
}

impl MemoryBudget {
    /// Reserves more bytes. Returns false if the shared memory has run out.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> bool {
        let beyond_own = (self.used + bytes).saturating_sub(OWN_BYTES.max(self.used));
        let add = |taken| Some(taken + beyond_own).filter(|&total| total <= SHARED_BYTES);
        let is_granted = beyond_own == 0 || TAKEN.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.used += if is_granted { bytes } else { 0 };
        is_granted
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        if self.used > OWN_BYTES {
            TAKEN.fetch_sub(self.used - OWN_BYTES, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attached_log_full_of_hosts_gets_no_mail_refused() {
        let selection = Selection { fields: FieldSet::of(Field::Link), ..Selection::default() };
        let log: String = (0..2 * MAX_LINKS).map(|n| format!("http://h{n}.example\n")).collect();
        let body = format!("--b\nContent-Disposition: attachment\n\n{log}--b\n\nwww.a.example");
        let mut mail = MailBuilder::default();
        mail.add_header(b"Content-Type", b" multipart/mixed; boundary=b", &selection);
        mail.add_body(body.as_bytes(), &selection);
        mail.end_body();
        assert_eq!(mail.field_overruns().count(), 0);
        assert_eq!(mail.facts.last().unwrap().value.received(), "www.a.example");
    }
}
