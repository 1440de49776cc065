//! A kernel's `printf`, for softcuda and for shaders. As in CUDA, the host's C library formats each conversion.

use std::ffi::CString;

/// The widest field and the highest precision, which bounds the text of one conversion.
pub const MAX_FIELD: i64 = 1 << 16;

/// The parts of a conversion's specification. A shader reads the format by them too, to copy the right arguments.
pub const FLAGS: &[u8] = b"#0- +";
pub const DIGITS: &[u8] = b"0123456789";
/// An integer with these sizes, or with none, is passed in 4 bytes.
pub const SHORT_SIZES: &[u8] = b"h";
pub const LONG_SIZES: &[u8] = b"lzjtL";
pub const INTEGERS: &[u8] = b"diouxX";
pub const FLOATS: &[u8] = b"eEfFgGaA";

/// The arguments of one call, in order.
pub trait Arguments {
    type Error;

    /// The next argument, which has 4 or 8 bytes.
    fn next(&mut self, bytes: u64) -> Result<u64, Self::Error>;

    /// The C string at `address`, which was the last argument. It has no NUL, and at most `limit` bytes.
    fn string(&mut self, address: u64, limit: Option<u64>) -> Result<Vec<u8>, Self::Error>;
}

/// A width or a precision: digits, or `*` for an argument.
fn field<A: Arguments>(format: &mut &[u8], arguments: &mut A) -> Result<i64, A::Error> {
    let value = match format.strip_prefix(b"*") {
        Some(rest) => {
            *format = rest;
            i64::from(arguments.next(4)? as i32)
        }
        None => take(format, DIGITS).parse().unwrap_or(0),
    };
    Ok(value.clamp(-MAX_FIELD, MAX_FIELD))
}

/// Takes the leading bytes that are in `set`.
fn take(format: &mut &[u8], set: &[u8]) -> String {
    let (taken, rest) = format.split_at(format.iter().take_while(|byte| set.contains(byte)).count());
    *format = rest;
    String::from_utf8_lossy(taken).into_owned()
}

enum Value {
    Int(i32),
    Long(i64),
    Double(f64),
    Text(CString),
}

/// The text of one call. A conversion that C does not have, or that would write (`%n`), is printed as it stands.
pub fn format<A: Arguments>(mut format: &[u8], arguments: &mut A) -> Result<Vec<u8>, A::Error> {
    let mut text = Vec::new();
    while let Some(percent) = format.iter().position(|byte| *byte == b'%') {
        text.extend(&format[..percent]);
        let whole = &format[percent..];
        format = &whole[1..];
        let flags = take(&mut format, FLAGS);
        let width = field(&mut format, arguments)?;
        let has_precision = !take(&mut format, b".").is_empty();
        let precision = if has_precision { field(&mut format, arguments)? } else { -1 };
        let mut size = take(&mut format, &[SHORT_SIZES, LONG_SIZES].concat());
        let conversion = format.split_off_first().copied().unwrap_or(0);
        let value = match conversion {
            b'c' => Value::Int(arguments.next(4)? as i32),
            _ if INTEGERS.contains(&conversion) && matches!(&*size, "" | "h" | "hh") => {
                Value::Int(arguments.next(4)? as i32)
            }
            _ if INTEGERS.contains(&conversion) || conversion == b'p' => Value::Long(arguments.next(8)? as i64),
            _ if FLOATS.contains(&conversion) => Value::Double(f64::from_bits(arguments.next(8)?)),
            b's' => Value::Text(match arguments.next(8)? {
                0 => c"(null)".to_owned(),
                address => CString::new(arguments.string(address, precision.try_into().ok())?).unwrap_or_default(),
            }),
            b'%' => {
                text.push(b'%');
                continue;
            }
            _ => {
                text.extend(&whole[..whole.len() - format.len()]);
                continue;
            }
        };
        match value {
            Value::Long(_) if conversion != b'p' => size = "ll".to_owned(),
            Value::Int(_) if conversion != b'c' => {}
            _ => size.clear(),
        }
        let specification = format!("%{flags}*.*{size}{}\0", char::from(conversion));
        text.extend(convert(&specification, width as i32, precision as i32, &value));
    }
    text.extend(format);
    Ok(text)
}

/// `specification` ends with a NUL, and takes the width, the precision and then exactly this kind of value.
fn convert(specification: &str, width: i32, precision: i32, value: &Value) -> Vec<u8> {
    let length = if let Value::Text(text) = value { text.count_bytes() } else { 0 };
    // The largest double has 309 digits before its point.
    let mut buffer = vec![0u8; width.unsigned_abs() as usize + precision.max(0) as usize + length + 400];
    let (to, room, format) = (buffer.as_mut_ptr().cast(), buffer.len(), specification.as_ptr().cast());
    // SAFETY: `format` builds each specification to match its value, and `snprintf` writes at most `room` bytes.
    let written = unsafe {
        match value {
            Value::Int(value) => libc::snprintf(to, room, format, width, precision, *value),
            Value::Long(value) => libc::snprintf(to, room, format, width, precision, *value),
            Value::Double(value) => libc::snprintf(to, room, format, width, precision, *value),
            Value::Text(value) => libc::snprintf(to, room, format, width, precision, value.as_ptr()),
        }
    };
    buffer.truncate((written.max(0) as usize).min(room - 1));
    buffer
}
