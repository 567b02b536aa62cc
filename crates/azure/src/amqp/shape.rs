//! A look at a value before the codec has it. The codec recurses without a limit, so one deeply nested message from
//! any producer would end the process each time that it is delivered.

use bytes::Buf;

const DEEPEST: usize = 64;
/// Of an array whose elements take no bytes. Each is a whole value once it is decoded.
const MOST_EMPTY_ELEMENTS: usize = 16;

/// False if the first value nests too deeply, has a map with a key left over, would swell, or is cut short.
pub fn is_sound(mut bytes: &[u8]) -> bool {
    skip_value(&mut bytes, 0).is_some()
}

fn skip_value(input: &mut &[u8], depth: usize) -> Option<()> {
    let (code, depth) = take_code(input, depth)?;
    skip_data(input, code, depth)
}

/// The format code after any descriptors, each of which is a level.
fn take_code(input: &mut &[u8], depth: usize) -> Option<(u8, usize)> {
    match input.try_get_u8().ok().filter(|_| depth < DEEPEST)? {
        0 => skip_value(input, depth + 1).and_then(|()| take_code(input, depth + 1)),
        code => Some((code, depth)),
    }
}

/// Like the codec, it goes by a compound's count and not by its size.
fn skip_data(input: &mut &[u8], code: u8, depth: usize) -> Option<()> {
    let width = if code & 0x10 == 0 { 1 } else { 4 };
    let mut number = || input.try_get_uint(width).ok().map(|number| number as usize);
    let length = match code >> 4 {
        0x4 => 0,
        fixed @ 0x5..=0x9 => 1 << (fixed - 0x5),
        0xa | 0xb => number()?,
        0xc | 0xd => {
            let is_map = code & 0xf == 1;
            let count =
                number().filter(|size| *size >= width).and(number()).filter(|count| !is_map || count % 2 == 0)?;
            return (0..count).try_for_each(|_| skip_value(input, depth + 1));
        }
        0xe | 0xf => match (number()?, number()?) {
            (_, 0) => 0,
            (size, _) if size <= width => return None,
            (_, count) => {
                let (code, depth) = take_code(input, depth + 1)?;
                let count = Some(count).filter(|count| code >> 4 != 0x4 || *count <= MOST_EMPTY_ELEMENTS)?;
                return (0..count).try_for_each(|_| skip_data(input, code, depth));
            }
        },
        _ => return None,
    };
    input.split_off(..length).map(drop)
}

#[cfg(test)]
mod tests {
    use super::super::frame::{decode, encode};
    use super::super::{Value, types};

    fn round_trip(value: &Value) -> Option<Value> {
        let mut bytes = Vec::new();
        encode(&mut bytes, value);
        decode(&bytes).ok()
    }

    #[test]
    fn ordinary_values_pass_and_what_would_break_the_codec_does_not() {
        let array = |items: Vec<Value>| Value::Array(types::primitives::Array(items));
        let map = Value::Map([(Value::Uint(300), Value::String("x".repeat(300)))].into_iter().collect());
        let mixed = Value::List(vec![array(Vec::new()), array(vec![Value::Long(1 << 40); 2]), map, Value::Null]);
        let nested = |depth| (0..depth).fold(mixed.clone(), |inner, _| Value::List(vec![inner]));
        assert_eq!(round_trip(&nested(50)), Some(nested(50)));
        assert_eq!(round_trip(&nested(70)), None);
        assert!(!super::is_sound(&[0xf0, 0, 1, 0, 0, 0, 1, 0, 0, 0x40]), "65,536 nulls");
        for broken in [&[0xc1, 3, 1, 0x40, 0x40][..], &[0xc0, 0, 0], &[0; 100_000], &[0xc0, 1, 1].repeat(100_000)] {
            assert!(decode::<Value>(broken).is_err());
        }
    }
}
