//! Agreeing with the mail server on which events it sends and which are answered.

use super::Event;
use crate::entry::Stage;
use crate::protocol::Malformed;

const OLDEST_VERSION: u32 = 2;
const NEWEST_VERSION: u32 = 6;

const MACRO_LISTS: u32 = 0x100;

const NO_CONNECT: u32 = 0x1;
const NO_HELO: u32 = 0x2;
const NO_BODY: u32 = 0x10;
const NO_HEADERS: u32 = 0x20;
const NO_END_OF_HEADERS: u32 = 0x40;
const NO_UNKNOWN: u32 = 0x100;
const NO_DATA: u32 = 0x200;
const MAY_SKIP: u32 = 0x400;
const NO_REPLY_HEADER: u32 = 0x80;
const NO_REPLY_CONNECT: u32 = 0x1000;
const NO_REPLY_HELO: u32 = 0x2000;
const NO_REPLY_MAIL: u32 = 0x4000;
const NO_REPLY_END_OF_HEADERS: u32 = 0x4_0000;
const NO_REPLY_BODY: u32 = 0x8_0000;
const LEADING_SPACE: u32 = 0x10_0000;

/// The macros to ask for, by stage: connect, HELO, MAIL, RCPT, end of message and end of headers.
/// An empty list would leave the mail server's longer default in force.
const MACROS: [(u32, &str); 6] = [
    (0, "i"),
    (1, "i"),
    (2, "i {auth_authen} {client_addr} {client_name} {client_ptr} {daemon_port} {mail_addr}"),
    (3, "i {rcpt_addr}"),
    (5, "i"),
    (6, "i"),
];

/// A change to a message that the mail server must have permitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Edit {
    #[error("add a header")]
    AddHeader = 0x1,
    #[error("remove a header")]
    ChangeHeader = 0x10,
    #[error("quarantine a message")]
    Quarantine = 0x20,
}

/// The events that only some set-ups need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    /// The connect event. Macros tell of the client too, so a connection can serve without it.
    pub connect: bool,
    pub helo: bool,
    pub stage: Stage,
    /// The headers as they were sent, and the body unless the verdict comes before it.
    pub signatures: bool,
    /// The headers as they were sent, for patterns that see whole lines.
    pub header_lines: bool,
}

impl Wanted {
    /// The flags that turn off the events which are not wanted.
    fn waived(self) -> u32 {
        let helo = if self.helo { 0 } else { NO_HELO };
        helo | match self.stage {
            Stage::Envelope => NO_HEADERS | NO_END_OF_HEADERS | NO_BODY,
            Stage::Headers if !self.signatures => NO_BODY,
            Stage::Headers | Stage::Body => 0,
        }
    }
}

/// What the mail server offers, or what was agreed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub version: u32,
    pub actions: u32,
    pub flags: u32,
}

impl Options {
    pub const NONE: Self = Self { version: 0, actions: 0, flags: 0 };

    pub(super) fn read(payload: &[u8]) -> Option<Self> {
        let (&[version, actions, flags], _) = payload.as_chunks().0.split_first_chunk()?;
        let [version, actions, flags] = [version, actions, flags].map(u32::from_be_bytes);
        Some(Self { version, actions, flags })
    }

    /// The options with which to answer this offer.
    pub fn agree(self, wanted: Wanted) -> Result<Self, Malformed> {
        if self.version < OLDEST_VERSION {
            return Err(Malformed::Expected("milter protocol version 2 or later"));
        }
        let version = self.version.min(NEWEST_VERSION);
        let edits = [Edit::AddHeader, Edit::ChangeHeader, Edit::Quarantine];
        let mut actions = edits.into_iter().fold(0, |all, edit| all | edit as u32);
        let mut flags = NO_UNKNOWN | NO_DATA | NO_REPLY_HEADER | NO_REPLY_HELO | NO_REPLY_MAIL;
        // An entry for a HELO name can be added at any time, and unanswered it costs no round trip.
        let helo = wanted.helo || self.flags & NO_REPLY_HELO != 0;
        flags |= Wanted { helo, ..wanted }.waived();
        if wanted.stage == Stage::Body {
            flags |= NO_REPLY_END_OF_HEADERS | NO_REPLY_BODY;
        }
        if wanted.header_lines {
            flags |= LEADING_SPACE;
        }
        if wanted.signatures {
            flags |= LEADING_SPACE | NO_REPLY_BODY;
        }
        if version == NEWEST_VERSION && self.actions & MACRO_LISTS != 0 {
            actions |= MACRO_LISTS;
            flags |= if wanted.connect { NO_REPLY_CONNECT } else { NO_CONNECT };
        } else if self.may_skip() {
            // Stalwart sends no end of message after NO_BODY, so skipping is preferred.
            flags = flags & !NO_BODY | NO_REPLY_CONNECT | MAY_SKIP;
        } else {
            flags |= NO_REPLY_CONNECT;
        }
        Ok(Self { version, actions: actions & self.actions, flags: flags & self.flags })
    }

    pub(super) fn write(self, output: &mut Vec<u8>) {
        output
            .extend([self.version, self.actions, self.flags].map(u32::to_be_bytes).as_flattened());
        if self.actions & MACRO_LISTS != 0 {
            for (stage, names) in MACROS {
                output.extend_from_slice(&stage.to_be_bytes());
                output.extend_from_slice(names.as_bytes());
                output.push(0);
            }
        }
    }

    /// Whether no wanted event has been waived.
    pub fn provides(self, wanted: Wanted) -> bool {
        let all = Wanted { helo: false, stage: Stage::Envelope, ..wanted }.waived();
        self.flags & all & !wanted.waived() == 0
    }

    /// Whether this offer is Stalwart's, which alone speaks the latest version without macro lists.
    pub fn is_stalwarts(self) -> bool {
        self.version >= NEWEST_VERSION && self.actions & MACRO_LISTS == 0
    }

    pub fn allows(self, edit: Edit) -> bool {
        self.actions & edit as u32 != 0
    }

    /// Whether header values come, and must be given, with the blanks after their colon.
    pub fn keeps_blanks(self) -> bool {
        self.flags & LEADING_SPACE != 0
    }

    pub fn sends_body(self) -> bool {
        self.flags & NO_BODY == 0
    }

    /// Whether the filter may answer a body chunk with "skip the rest".
    pub fn may_skip(self) -> bool {
        self.flags & MAY_SKIP != 0
    }

    /// Whether the mail server waits for a verdict on this event.
    pub fn wants_reply(self, event: &Event) -> bool {
        let no_reply_flag = match event {
            Event::Connect { .. } => NO_REPLY_CONNECT,
            Event::Helo(_) => NO_REPLY_HELO,
            Event::Mail(_) => NO_REPLY_MAIL,
            Event::Header { .. } => NO_REPLY_HEADER,
            Event::EndOfHeaders => NO_REPLY_END_OF_HEADERS,
            Event::Body(_) => NO_REPLY_BODY,
            Event::Macros(_) | Event::Abort | Event::Quit | Event::NextClient => return false,
            _ => 0,
        };
        self.flags & no_reply_flag == 0
    }
}
