//! Keeping known secrets out of messages.

/// A shorter start of a secret tells little, and may be a word of the message.
const SHORTEST_START: usize = 8;

/// `secrets` has the longest first.
pub fn hide(secrets: &[String], message: &str) -> String {
    secrets.iter().fold(message.into(), |message, secret| {
        // A quoted line is cut short, perhaps in the middle of the secret.
        let lengths = (SHORTEST_START.min(secret.len())..=secret.len()).rev();
        let mut starts = lengths.filter_map(|length| secret.get(..length));
        let found = starts.find(|start| {
            message.contains(&format!("{start}...")) || start == secret && message.contains(start)
        });
        found.map_or(message.clone(), |start| message.replace(start, "***"))
    })
}
