//! Reading a query.

use hickory_proto::op::{Header, HeaderCounts, MessageType, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, RecordType};
use hickory_proto::serialize::binary::BinDecodable;

pub(super) const HEADER_BYTES: usize = 12;
pub(super) const MAX_NAME_BYTES: usize = 255;
const MAX_LABEL_BYTES: usize = 63;
const TYPE_AND_CLASS_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Edns {
    pub max_reply_bytes: u16,
    pub wants_dnssec: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub(super) metadata: Metadata,
    /// Name, type and class as they were sent; empty if they could not be read.
    pub(super) question: &'a [u8],
    pub(super) record_type: RecordType,
    pub(super) edns: Option<Edns>,
    /// The error to answer with in place of a look-up.
    pub(super) fault: Option<ResponseCode>,
}

impl<'a> Query<'a> {
    /// Parses a query. Returns `None` for a response or a message without a whole header, since an
    /// answer to it could start a loop between two servers.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (header, body) = message.split_at_checked(HEADER_BYTES)?;
        let Header { metadata, counts } = Header::from_bytes(header).ok()?;
        if metadata.message_type != MessageType::Query {
            return None;
        }
        let mut query = Self {
            metadata,
            question: &[],
            record_type: RecordType::ZERO,
            edns: None,
            fault: None,
        };
        query.fault = query.read(body, counts).err();
        if metadata.op_code != OpCode::Query {
            query.fault = Some(ResponseCode::NotImp);
        }
        Some(query)
    }

    pub fn asks_for_text(&self) -> bool {
        self.record_type == RecordType::TXT
    }

    /// The queried name in wire format, in the case in which it was sent.
    pub(super) fn name(&self) -> &'a [u8] {
        &self.question[..self.question.len().saturating_sub(TYPE_AND_CLASS_BYTES)]
    }

    fn read(&mut self, body: &'a [u8], counts: HeaderCounts) -> Result<(), ResponseCode> {
        let (question, rest) = name_length(body)
            .filter(|_| counts.queries == 1)
            .and_then(|length| body.split_at_checked(length + TYPE_AND_CLASS_BYTES))
            .ok_or(ResponseCode::FormErr)?;
        self.question = question;
        let number_at = |at: usize| u16::from_be_bytes([question[at], question[at + 1]]);
        self.record_type = number_at(question.len() - 4).into();
        let class = DNSClass::from(number_at(question.len() - 2));
        match (counts.answers, counts.authorities, counts.additionals) {
            (0, 0, 0) => {}
            (0, 0, 1) => self.read_edns(rest)?,
            _ => return Err(ResponseCode::FormErr),
        }
        match (self.record_type, class) {
            (RecordType::AXFR | RecordType::IXFR, _) => Err(ResponseCode::Refused),
            (_, DNSClass::IN | DNSClass::ANY) => Ok(()),
            _ => Err(ResponseCode::Refused),
        }
    }

    /// Reads the OPT record. Its options are ignored, as RFC 6891 asks for unknown ones.
    fn read_edns(&mut self, record: &[u8]) -> Result<(), ResponseCode> {
        let [0, 0, 41, size_high, size_low, _, version, flags, _, _, _, ..] = *record else {
            return Err(ResponseCode::FormErr);
        };
        self.edns = Some(Edns {
            max_reply_bytes: u16::from_be_bytes([size_high, size_low]),
            wants_dnssec: flags & 0x80 != 0,
        });
        if version == 0 { Ok(()) } else { Err(ResponseCode::BADVERS) }
    }
}

/// The length of the name that `body` starts with, or `None` if it is malformed. The first name of
/// a message has nothing to point back to, so it cannot have a compression pointer.
fn name_length(body: &[u8]) -> Option<usize> {
    let body = &body[..body.len().min(MAX_NAME_BYTES)];
    let mut at = 0;
    loop {
        match usize::from(*body.get(at)?) {
            0 => return Some(at + 1),
            length @ ..=MAX_LABEL_BYTES => at += 1 + length,
            _ => return None,
        }
    }
}
