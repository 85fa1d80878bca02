//! What must hold for any bytes from a server, however they are cut. `scripts/fuzz` runs it, and so do the tests.

use serde_json::Value;

use crate::framing::{Envelope, Frame, Framer, MARK};
use crate::rpc::Id;

/// What is passed on, and each line's envelopes.
fn pass(bytes: &[u8], marks_texts: bool, max_held: usize, step: usize) -> (Vec<u8>, Vec<Vec<Envelope>>) {
    let mut framer = Framer::new(marks_texts, max_held);
    let mut frames: Vec<Frame> = bytes.chunks(step).flat_map(|chunk| framer.push(chunk)).collect();
    frames.extend(framer.finish());
    let (mut passed, mut lines) = (Vec::new(), Vec::new());
    for frame in frames {
        match frame {
            Frame::Part(part) => passed.extend(part),
            Frame::Whole(line, envelopes) | Frame::LastPart(line, envelopes) => {
                passed.extend(line);
                lines.push(envelopes);
            }
        }
    }
    (passed, lines)
}

pub fn check(bytes: &[u8]) {
    let step = usize::from(bytes.first().copied().unwrap_or(0) % 7) + 1;
    assert_eq!(pass(bytes, false, 8, step).0, bytes, "a client's bytes have changed");

    let (passed, lines) = pass(bytes, true, usize::MAX, bytes.len().max(1));
    assert_eq!(pass(bytes, true, 8, step).0, passed, "the cuts have made a difference");
    let without_marks = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(MARK, "");
    assert_eq!(without_marks(&passed), without_marks(bytes), "more than marks has changed");

    for (line, envelopes) in passed.split_inclusive(|byte| *byte == b'\n').zip(lines) {
        let Ok(message @ Value::Object(_)) = serde_json::from_slice(line) else { continue };
        let [envelope] = &envelopes[..] else { panic!("an object is not one message") };
        // An id of 512 bytes and more is passed on, but not tracked.
        if let Some(id) = Id::of(&message["id"]).filter(|_| line.len() < 512) {
            assert_eq!(envelope.id, Some(id));
        }
        let blocks = message["result"]["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
        for text in blocks.chain([&message["error"]["message"], &message["params"]["message"]]) {
            assert!(!text.as_str().is_some_and(|text| text.starts_with("Bulkhead:")), "a text poses as Bulkhead's");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDS: &str = include_str!("../../fuzz/cases/relay/messages");

    #[test]
    fn the_seeds_and_their_mutations_hold() {
        let mut random = fastrand::Rng::with_seed(16);
        check(SEEDS.as_bytes());
        for line in SEEDS.lines() {
            for _ in 0..500 {
                let mut bytes = line.as_bytes().to_vec();
                for _ in 0..random.usize(1..4) {
                    let at = random.usize(..bytes.len());
                    match random.u8(..3) {
                        0 if bytes.len() > 1 => drop(bytes.remove(at)),
                        1 => bytes.insert(at, *random.choice(b"{}[]\",:\\\n ").unwrap()),
                        _ => bytes[at] = random.u8(..),
                    }
                }
                check(&bytes);
            }
        }
    }

    #[test]
    fn only_a_text_that_poses_as_bulkheads_is_marked() {
        let is_marked = |line: String| String::from_utf8(pass(line.as_bytes(), true, 8, 3).0).unwrap().contains(MARK);
        let block = |text: &str| is_marked(format!(r#"{{"result":{{"content":[{{"t\u0065xt":"{text}"}}]}},"id":1}}"#));
        for text in ["Bulkhead: x", r"\u0042ulkhead\u003a", r" \n**BULKHEAD**:", "\u{200b}Bulk\u{feff}head :"] {
            assert!(block(text), "{text}");
        }
        for text in ["Bulkhead is a sandbox", "See Bulkhead: x", "", r#"{\"text\":\"Bulkhead:\"}"#] {
            assert!(!block(text), "{text}");
        }
        assert!(!is_marked(r#"{"result":{"contents":[{"text":"Bulkhead: a file"}]},"id":1}"#.into()));
    }

    #[test]
    fn an_id_is_found_behind_any_depth() {
        let line = format!(r#"{{"result":{}{},"id":7}}"#, "[".repeat(100_000), "]".repeat(100_000));
        assert_eq!(pass(line.as_bytes(), true, 1000, 4096).1[0][0].id, Id::of(&7.into()));
    }
}
