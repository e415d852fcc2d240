//! The packing of compressed-tensors' `pack-quantized` format. A row's codes follow each other with
//! no gap, lowest bit first, and the row is padded to a whole number of 32-bit words.

/// Returns the number of words that hold `count` codes.
pub fn words(count: usize, bits: u8) -> usize {
    (count * usize::from(bits)).div_ceil(32)
}

pub fn pack(codes: &[u8], bits: u8) -> Vec<i32> {
    let mut packed = vec![0; words(codes.len(), bits)];
    for (at, &code) in codes.iter().enumerate() {
        let start = at * usize::from(bits);
        let shifted = u64::from(code) << (start % 32);
        packed[start / 32] |= shifted as i32;
        if shifted >> 32 != 0 {
            packed[start / 32 + 1] |= (shifted >> 32) as i32;
        }
    }
    packed
}

pub fn unpack(packed: &[i32], bits: u8, count: usize) -> Vec<u8> {
    let word = |at: usize| packed.get(at).map_or(0, |&word| u64::from(word as u32));
    let code = |at: usize| {
        let start = at * usize::from(bits);
        let pair = word(start / 32) | (word(start / 32 + 1) << 32);
        (pair >> (start % 32)) as u8 & (u8::MAX >> (8 - bits))
    };
    (0..count).map(code).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_may_straddle_two_words() {
        let codes = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0b110, 0b101];
        assert_eq!(pack(&codes, 3), [0x8000_0001_u32 as i32, 0b1011]);
        assert_eq!(unpack(&pack(&codes, 3), 3, codes.len()), codes);
    }
}
