//! Notices about lines that may not mean what their owner meant, and the `# lint: ok` comment that
//! silences them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use super::FileError;
use super::input::{InputBuffer, count_lines, whole_lines};
use crate::text::lossy;

/// A line that is no error, though its owner may have meant something else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice<'a> {
    pub line: Cow<'a, str>,
    pub concern: Concern,
}

/// Why a line gets a notice. [`Self::message`] explains each variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    Remark,
    RemarkLikeAction,
    AllowLikeRemark,
    DomainGlob,
    GlobLikeRegex,
    AtDotDomain,
    WebHost,
    DeadInSpamAssassin,
    Include,
    OtherField,
    ActionInText,
    NetworkOrder,
    RealAddress,
    ExpiredZone,
    UnknownExpiry,
    Conditional,
    OwnerSubdomains,
}

impl Concern {
    /// The text for `lint`: how the line was read, then "; " and what to do.
    pub fn message(self) -> &'static str {
        match self {
            Self::Remark => {
                "the entry counts, and the words after it are read as a remark; put # before them, \
                 or set format = \"access\" if they name a restriction class"
            }
            Self::RemarkLikeAction => {
                "the entry counts, and the words after it are read as a remark, though the first \
                 names an action; write that in capitals, or put # before it"
            }
            Self::AllowLikeRemark => {
                "the word after the entry lets the mail pass, though it may only begin a remark; \
                 put # before the remark"
            }
            Self::DomainGlob => {
                "this glob is read as one for domains; put *@ before it, or @ into it for users"
            }
            Self::GlobLikeRegex => {
                "this looks like a regex, but only * and ? are special in it and a dot is a dot; \
                 put a regex between slashes"
            }
            Self::AtDotDomain => {
                "this covers the domain as well as its subdomains, as in amavis; \
                 leave out the @. for both, or the @ for subdomains alone"
            }
            Self::WebHost => {
                "this lists the host www, from which mail seldom comes; write the domain alone"
            }
            Self::DeadInSpamAssassin => {
                "this matches nobody in SpamAssassin, but blocks here; \
                 write it with a *, as in *@example.com, or remove it"
            }
            Self::Include => {
                "the included file is not read; name it as a list, if it holds senders"
            }
            Self::OtherField => {
                "this directive is not read; write its values as link: or subject: entries"
            }
            Self::ActionInText => {
                "the whole line is read as the text, though a part looks like an action or a \
                 condition; put the text in double quotes"
            }
            Self::RealAddress => {
                "this blocks the domain, though dnsmasq gives it a real address; \
                 remove the line if it is one of your own hosts"
            }
            Self::ExpiredZone => {
                "this time has passed, so every zone with this list answers SERVFAIL; \
                 fetch or make the file again"
            }
            Self::UnknownExpiry => {
                "the row counts for good, since its expiry cannot be read; \
                 write it as 2027-01-31 or 2027-01-31 12:00"
            }
            Self::Conditional => {
                "the line counts, though the if above it depends on the SpamAssassin installation; \
                 move it out of the block, or remove it"
            }
            Self::OwnerSubdomains => {
                "the row applies to recipients at this domain, but not at its subdomains; \
                 add a row for each subdomain that gets mail"
            }
            Self::NetworkOrder => {
                "this narrower network wins, though a Postfix cidr table would never reach it; \
                 move it above the wider one, or set format = \"cidr\""
            }
        }
    }
}

/// The lines of a file whose findings `lint` is told to accept.
#[derive(Clone, Debug, Default)]
pub struct Acknowledged {
    whole_file: bool,
    lines: HashSet<u64>,
}

impl Acknowledged {
    /// Finds the comments `# lint: ok` and `# lint: ok file`. `None` if the input is no text.
    pub fn read(input: Box<dyn Read + Send>) -> Option<Self> {
        Self::find(input).ok()
    }

    fn find(input: Box<dyn Read + Send>) -> Result<Self, FileError> {
        let (mut buffer, mut found) = (InputBuffer::binary(input)?.into_text()?, Self::default());
        let mut number = 1;
        while let Some(bytes) = buffer.take_whole(number, whole_lines)? {
            if bytes.contains(&b'#') {
                for (number, line) in (number..).zip(lossy(&bytes).lines()) {
                    line.split('#').skip(1).for_each(|comment| found.note(number, comment));
                }
            }
            number += count_lines(&bytes);
        }
        Ok(found)
    }

    fn note(&mut self, number: u64, comment: &str) {
        let comment = comment.to_ascii_lowercase();
        let Some(words) = comment.trim_start().strip_prefix("lint:") else { return };
        let mut words = words.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        if words.next() == Some("ok") {
            self.whole_file |= words.next() == Some("file");
            self.lines.insert(number);
        }
    }

    /// Whether the findings about this line are accepted.
    pub fn covers(&self, line: u64) -> bool {
        self.whole_file || self.lines.contains(&line)
    }
}
