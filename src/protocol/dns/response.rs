//! Writing a reply.

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::{DNSClass, RecordType};
use smallvec::SmallVec;

use super::query::{Edns, HEADER_BYTES};
use super::{Answer, MAX_QUERY_BYTES, Query, Zone};
use crate::entry::{Listing, MAX_TXT_BYTES};

/// The reply size that every client accepts over UDP.
const MIN_REPLY_BYTES: usize = 512;
const OPT_RECORD_BYTES: usize = 11;
const POINTER: u16 = 0xC000;

const RESPONSE: u16 = 0x8000;
const AUTHORITATIVE: u16 = 0x0400;
const TRUNCATED: u16 = 0x0200;
const RECURSION_DESIRED: u16 = 0x0100;
const CHECKING_DISABLED: u16 = 0x0010;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// How many records a reply has in each section.
#[derive(Clone, Copy, Default)]
struct Counts {
    answers: u16,
    authorities: u16,
}

impl Zone {
    /// Appends the reply, for TCP with its length before it.
    pub fn respond(&self, query: &Query, answer: Answer, over: Transport, output: &mut Vec<u8>) {
        if over == Transport::Tcp {
            output.extend_from_slice(&[0; 2]);
        }
        let start = output.len();
        output.extend_from_slice(&[0; HEADER_BYTES]);
        output.extend_from_slice(query.question);
        let end_of_question = output.len();
        let mut counts = self.put_records(query, answer, output);
        let is_truncated =
            over == Transport::Udp && output.len() - start > max_udp_bytes(query.edns);
        if is_truncated {
            output.truncate(end_of_question);
            counts = Counts::default();
        }
        let code = match answer {
            Answer::Error(code) => code,
            Answer::NoSuchName => ResponseCode::NXDomain,
            _ => ResponseCode::NoError,
        };
        if let Some(edns) = query.edns {
            put_opt_record(edns, code, output);
        }

        let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
        let flags = RESPONSE
            | u16::from(u8::from(query.metadata.op_code)) << 11
            | flag(!matches!(answer, Answer::Error(_)), AUTHORITATIVE)
            | flag(is_truncated, TRUNCATED)
            | flag(query.metadata.recursion_desired, RECURSION_DESIRED)
            | flag(query.metadata.checking_disabled, CHECKING_DISABLED)
            | u16::from(code.low());
        let header = [
            query.metadata.id,
            flags,
            u16::from(!query.question.is_empty()),
            counts.answers,
            counts.authorities,
            u16::from(query.edns.is_some()),
        ];
        output[start..][..HEADER_BYTES]
            .copy_from_slice(header.map(u16::to_be_bytes).as_flattened());
        if over == Transport::Tcp {
            let length = (output.len() - start) as u16;
            output[start - 2..start].copy_from_slice(&length.to_be_bytes());
        }
    }

    fn put_records(&self, query: &Query, answer: Answer, output: &mut Vec<u8>) -> Counts {
        // Every owner is the question's name or the end of it.
        let mut put = |skipped: usize, record_type: RecordType, ttl: u32, data: &[u8]| {
            let owner = POINTER | (HEADER_BYTES + skipped) as u16;
            let head = [owner, record_type.into(), DNSClass::IN.into()];
            output.extend_from_slice(head.map(u16::to_be_bytes).as_flattened());
            output.extend_from_slice(&ttl.to_be_bytes());
            output.extend_from_slice(&(data.len() as u16).to_be_bytes());
            output.extend_from_slice(data);
        };
        let answers = match (answer, query.record_type) {
            (Answer::Error(_), _) => return Counts::default(),
            (Answer::Listed(all), RecordType::A | RecordType::ANY) => {
                let (codes, ttl) = self.record_set(all, |it| Some(it.code.octets()));
                codes.iter().map(|code| put(0, RecordType::A, ttl, code)).count()
            }
            (Answer::Listed(all), RecordType::TXT) => {
                let (texts, ttl) = self.record_set(all, |it| character_string(&it.text));
                texts.iter().map(|text| put(0, RecordType::TXT, ttl, text)).count()
            }
            (Answer::Apex, RecordType::SOA | RecordType::ANY) => {
                put(0, RecordType::SOA, self.soa_ttl, &self.soa);
                1
            }
            (Answer::Apex, RecordType::NS) => {
                let ttl = self.name_servers_ttl;
                self.name_servers.iter().map(|name| put(0, RecordType::NS, ttl, name)).count()
            }
            _ => 0,
        };
        // The SOA tells a resolver how long to remember the miss (RFC 2308).
        if answers == 0 {
            put(query.name().len() - self.name.len(), RecordType::SOA, self.miss_ttl, &self.soa);
        }
        Counts { answers: answers as u16, authorities: u16::from(answers == 0) }
    }

    /// The listings' distinct record data, and the least of their TTLs, which all share (RFC 2181).
    fn record_set<T: PartialEq>(
        &self,
        listings: &[Listing],
        data_of: impl Fn(&Listing) -> Option<T>,
    ) -> (SmallVec<[T; 4]>, u32) {
        let (mut set, mut least) = (SmallVec::new(), u32::MAX);
        for (data, ttl) in listings.iter().filter_map(|it| Some((data_of(it)?, it.ttl))) {
            least = least.min(ttl.unwrap_or(self.ttl));
            if !set.contains(&data) {
                set.push(data);
            }
        }
        (set, least)
    }
}

/// The most bytes of a UDP reply, not counting its OPT record.
fn max_udp_bytes(edns: Option<Edns>) -> usize {
    edns.map_or(MIN_REPLY_BYTES, |edns| {
        usize::from(edns.max_reply_bytes).clamp(MIN_REPLY_BYTES, MAX_QUERY_BYTES) - OPT_RECORD_BYTES
    })
}

fn put_opt_record(edns: Edns, code: ResponseCode, output: &mut Vec<u8>) {
    let [size_high, size_low] = (MAX_QUERY_BYTES as u16).to_be_bytes();
    let flags = u8::from(edns.wants_dnssec) << 7;
    let record: [u8; OPT_RECORD_BYTES] =
        [0, 0, 41, size_high, size_low, code.high(), 0, flags, 0, 0, 0];
    output.extend_from_slice(&record);
}

/// Encodes a TXT string, or returns `None` for an empty text. Control characters become blanks,
/// since clients copy the text into SMTP replies.
fn character_string(text: &str) -> Option<Vec<u8>> {
    let text = &text[..text.floor_char_boundary(MAX_TXT_BYTES)];
    let bytes = text.bytes().map(|byte| if byte.is_ascii_control() { b' ' } else { byte });
    (!text.is_empty()).then(|| [text.len() as u8].into_iter().chain(bytes).collect())
}
