//! The client's side of the policy protocol.

use data_encoding::BASE64;

/// What is to be done with a recipient or a message; by default nothing. No text has a line break.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// An SMTP reply with its codes: `550 5.7.1 text`.
    pub refusal: Option<String>,
    pub is_quarantined: bool,
    /// A whole header line.
    pub tag: Option<String>,
    /// To be sent back with the next request of this SMTP connection.
    pub turns: Option<String>,
    /// The daemon needs the body for its verdict on the message.
    pub wants_body: bool,
}

impl Reply {
    pub fn refuse(smtp_reply: String) -> Self {
        Self { refusal: Some(smtp_reply), ..Self::default() }
    }

    /// Gives `None` unless the bytes are one whole reply.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.strip_suffix("\n\n")?;
        let mut reply = Self::default();
        for line in text.split('\n') {
            match line.split_once('=').filter(|_| !line.contains(char::is_control))? {
                ("action", action) => reply.add(action)?,
                ("turns", turns) => reply.turns = Some(turns.into()),
                ("wants", "body") => reply.wants_body = true,
                _ => {}
            }
        }
        text.starts_with("action=").then_some(reply)
    }

    fn add(&mut self, action: &str) -> Option<()> {
        let (verb, text) = action.split_once(' ').unwrap_or((action, ""));
        match verb.as_bytes() {
            b"DUNNO" => {}
            // A filter cannot drop a message silently. A discard's text is meant for the log.
            b"DISCARD" => {
                let reference = text.rfind(" (ref ").map_or("", |start| &text[start..]);
                self.refusal = Some(format!("550 5.7.1 The message is blocked{reference}"));
            }
            b"HOLD" => self.is_quarantined = true,
            b"PREPEND" if text.contains(':') => self.tag = Some(text.into()),
            [b'4' | b'5', b'0'..=b'9', b'0'..=b'9'] => self.refusal = Some(action.into()),
            _ => return None,
        }
        Some(())
    }
}

/// Encodes a request. The values of `binary` come last, in base64. Each value of `text` must be a
/// part of one line from smtpd, so that it cannot add an attribute.
pub(super) fn request(text: &[(&str, &[u8])], binary: &[(&str, &[u8])]) -> Vec<u8> {
    let mut request = b"request=smtpd_access_policy\n".to_vec();
    for (name, value) in text {
        request.extend_from_slice(&[name.as_bytes(), b"=", value, b"\n"].concat());
    }
    for (name, value) in binary {
        request.extend_from_slice(&[name.as_bytes(), b"="].concat());
        let (start, length) = (request.len(), BASE64.encode_len(value.len()));
        request.reserve_exact(length + b"\n\n".len());
        request.resize(start + length, 0);
        BASE64.encode_mut(value, &mut request[start..]);
        request.push(b'\n');
    }
    request.push(b'\n');
    request
}
