//! Turns PTX as people save it into the plain ASCII that NVIDIA's compiler demands.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use crate::Error;

const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();

/// The text up to its first NUL, with one ASCII character for each of its own, and `\n` for each line end.
pub(crate) fn clean(data: &[u8]) -> Result<Cow<'_, str>, Error> {
    if data.starts_with(&SPIRV_MAGIC) {
        return Err(Error::Unrecognized("it is SPIR-V"));
    }
    let text = decode(data);
    if text.trim().is_empty() {
        return Err(Error::Unrecognized("it is empty, or starts with a NUL"));
    }
    let is_plain = |c: char| matches!(c, ' '..='~' | '\n' | '\t');
    if text.chars().all(is_plain) {
        return Ok(text);
    }
    let is_binary = |c: char| c == char::REPLACEMENT_CHARACTER || c.is_control() && !c.is_whitespace();
    if !text.contains(".version") && text.contains(is_binary) {
        return Err(Error::Unrecognized("it is binary data of another kind"));
    }
    let plain = text.replace("\r\n", "\n").chars().map(|c| if is_plain(c) { c } else { stand_in(c) }).collect();
    Ok(Cow::Owned(plain))
}

/// A `?` is harmless in a comment or a string. Anywhere else the compiler reports it, at the right column.
fn stand_in(c: char) -> char {
    match c {
        '\r' => '\n',
        // DOS editors end a file with Ctrl-Z, and joined files have byte-order marks in the middle.
        '\x1a' | '\u{feff}' => ' ',
        _ if c.is_whitespace() => ' ',
        _ => '?',
    }
}

fn decode(data: &[u8]) -> Cow<'_, str> {
    let encoding = match data {
        // PTX starts with ASCII, by which UTF-16 is known even with no byte-order mark.
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    // A caller may end UTF-16 with a NUL of only one byte, which is half a unit.
    let unit = if encoding == UTF_8 { 1 } else { 2 };
    let units = data.chunks_exact(unit).take_while(|unit| unit.iter().any(|&byte| byte != 0)).count();
    encoding.decode_with_bom_removal(&data[..units * unit]).0
}
