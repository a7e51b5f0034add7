//! SIMD vectors, and the choice of an instruction set at run time.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// An instruction set that this processor has. Only [`Isa::available`] makes one, which is what
/// makes it safe for [`per_isa`] to run those instructions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Isa(InstructionSet);

#[derive(Clone, Copy, Debug)]
pub(super) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Isa {
    /// The fastest comes first, and there is always at least one.
    pub fn available() -> Vec<Isa> {
        let mut sets = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            if is_x86_feature_detected!("avx512f") {
                sets.push(Isa(InstructionSet::Avx512));
            }
            sets.push(Isa(InstructionSet::Avx2));
        }
        sets.push(Isa(InstructionSet::Portable));
        sets
    }

    pub(super) fn set(self) -> InstructionSet {
        self.0
    }
}

/// Defines `fn name(isa, arguments)`, which runs the body compiled for that instruction set.
/// The compiler vectorises simple loops in the body. For the others, the body can use the
/// [`SimdVector`] type `V` explicitly. What the body calls must be `#[inline(always)]` to get the
/// same instructions.
macro_rules! per_isa {
    ($(#[$meta:meta])* $vis:vis fn $name:ident<$v:ident>($($arg:ident: $type:ty),* $(,)?) $(-> $out:ty)? $body:block) => {
        $(#[$meta])*
        $vis fn $name(isa: $crate::kernels::cpu::simd::Isa, $($arg: $type),*) $(-> $out)? {
            use $crate::kernels::cpu::simd::{self, InstructionSet};
            #[inline(always)]
            #[allow(clippy::extra_unused_type_parameters)]
            fn body<$v: simd::SimdVector>($($arg: $type),*) $(-> $out)? $body
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx2,fma")]
            fn avx512($($arg: $type),*) $(-> $out)? {
                body::<simd::Avx512>($($arg),*)
            }
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma")]
            fn avx2($($arg: $type),*) $(-> $out)? {
                body::<simd::Avx2>($($arg),*)
            }
            match isa.set() {
                // SAFETY: an `Isa` exists only for instructions that the processor has.
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx512 => unsafe { avx512($($arg),*) },
                // SAFETY: an `Isa` exists only for instructions that the processor has.
                #[cfg(target_arch = "x86_64")]
                InstructionSet::Avx2 => unsafe { avx2($($arg),*) },
                InstructionSet::Portable => body::<simd::Portable>($($arg),*),
            }
        }
    };
}
pub(super) use per_isa;

/// One vector of f32.
///
/// # Safety
/// Every method needs the implementing type's instruction set, which holds inside [`per_isa`].
/// A pointer must be valid for `WIDTH` elements; it need not be aligned.
pub(super) trait SimdVector: Copy {
    const WIDTH: usize;
    /// How many rows of a matrix tile fit in the registers, when the tile is two vectors wide.
    const ROWS: usize;
    unsafe fn splat(x: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    /// Loads u32 words that each hold two bf16. Returns the low halves and the high halves as f32.
    unsafe fn load_pairs(from: *const u32) -> [Self; 2];
    unsafe fn load_bytes(from: *const i8) -> Self;
    /// Loads bytes that each hold two signed integers of 4 bits. Returns the low and the high ones.
    unsafe fn load_nibbles(from: *const i8) -> [Self; 2];
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// `self * factor + term`
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The horizontal sum of each vector.
    unsafe fn sums(vectors: [Self; 4]) -> [f32; 4];
}

const HIGH_HALF: u32 = 0xffff_0000;

/// Implements the methods that are one intrinsic each. The bodies have no `unsafe` blocks,
/// because each intrinsic requires exactly what the method's own safety contract promises.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($splat:ident, $load:ident, $store:ident, $add:ident, $mul:ident, $mul_add:ident) => {
        #[inline(always)]
        unsafe fn splat(x: f32) -> Self {
            Self($splat(x))
        }
        #[inline(always)]
        unsafe fn load(from: *const f32) -> Self {
            Self($load(from))
        }
        #[inline(always)]
        unsafe fn store(self, to: *mut f32) {
            $store(to, self.0)
        }
        #[inline(always)]
        unsafe fn add(self, other: Self) -> Self {
            Self($add(self.0, other.0))
        }
        #[inline(always)]
        unsafe fn mul(self, other: Self) -> Self {
            Self($mul(self.0, other.0))
        }
        #[inline(always)]
        unsafe fn mul_add(self, factor: Self, term: Self) -> Self {
            Self($mul_add(self.0, factor.0, term.0))
        }
    };
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(super) struct Avx512(__m512);

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_op_in_unsafe_fn)]
impl SimdVector for Avx512 {
    const WIDTH: usize = 16;
    const ROWS: usize = 8;
    intrinsics!(
        _mm512_set1_ps,
        _mm512_loadu_ps,
        _mm512_storeu_ps,
        _mm512_add_ps,
        _mm512_mul_ps,
        _mm512_fmadd_ps
    );

    #[inline(always)]
    unsafe fn load_bytes(from: *const i8) -> Self {
        Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(
            from.cast(),
        ))))
    }

    #[inline(always)]
    unsafe fn load_nibbles(from: *const i8) -> [Self; 2] {
        let bytes = _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()));
        let low = _mm512_srai_epi32(_mm512_slli_epi32(bytes, 28), 28);
        [
            Self(_mm512_cvtepi32_ps(low)),
            Self(_mm512_cvtepi32_ps(_mm512_srai_epi32(bytes, 4))),
        ]
    }

    #[inline(always)]
    unsafe fn load_pairs(from: *const u32) -> [Self; 2] {
        let pairs = _mm512_loadu_si512(from.cast());
        let high = _mm512_and_si512(pairs, _mm512_set1_epi32(HIGH_HALF as i32));
        [
            Self(_mm512_castsi512_ps(_mm512_slli_epi32(pairs, 16))),
            Self(_mm512_castsi512_ps(high)),
        ]
    }

    #[inline(always)]
    unsafe fn sums([Self(a), Self(b), Self(c), Self(d)]: [Self; 4]) -> [f32; 4] {
        let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
        let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
        let abcd = _mm512_add_ps(
            _mm512_shuffle_ps(ab, cd, 0x44),
            _mm512_shuffle_ps(ab, cd, 0xee),
        );
        let halves = _mm512_add_ps(abcd, _mm512_shuffle_f32x4(abcd, abcd, 0xee));
        add_halves(_mm512_castps512_ps256(halves))
    }
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(super) struct Avx2(__m256);

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_op_in_unsafe_fn)]
impl SimdVector for Avx2 {
    const WIDTH: usize = 8;
    const ROWS: usize = 6;
    intrinsics!(
        _mm256_set1_ps,
        _mm256_loadu_ps,
        _mm256_storeu_ps,
        _mm256_add_ps,
        _mm256_mul_ps,
        _mm256_fmadd_ps
    );

    #[inline(always)]
    unsafe fn load_bytes(from: *const i8) -> Self {
        Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(
            from.cast(),
        ))))
    }

    #[inline(always)]
    unsafe fn load_nibbles(from: *const i8) -> [Self; 2] {
        let bytes = _mm256_cvtepi8_epi32(_mm_loadu_si64(from.cast()));
        let low = _mm256_srai_epi32(_mm256_slli_epi32(bytes, 28), 28);
        [
            Self(_mm256_cvtepi32_ps(low)),
            Self(_mm256_cvtepi32_ps(_mm256_srai_epi32(bytes, 4))),
        ]
    }

    #[inline(always)]
    unsafe fn load_pairs(from: *const u32) -> [Self; 2] {
        let pairs = _mm256_loadu_si256(from.cast());
        let high = _mm256_and_si256(pairs, _mm256_set1_epi32(HIGH_HALF as i32));
        [
            Self(_mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16))),
            Self(_mm256_castsi256_ps(high)),
        ]
    }

    #[inline(always)]
    unsafe fn sums([Self(a), Self(b), Self(c), Self(d)]: [Self; 4]) -> [f32; 4] {
        let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        add_halves(_mm256_add_ps(
            _mm256_shuffle_ps(ab, cd, 0x44),
            _mm256_shuffle_ps(ab, cd, 0xee),
        ))
    }
}

/// Adds a vector's two halves.
///
/// # Safety
/// Needs AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_op_in_unsafe_fn)]
unsafe fn add_halves(x: __m256) -> [f32; 4] {
    let mut sums = [0.0; 4];
    let sum = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    _mm_storeu_ps(sums.as_mut_ptr(), sum);
    sums
}

/// A plain array, which the compiler turns into SSE2 or NEON instructions.
#[derive(Clone, Copy)]
pub(super) struct Portable([f32; 4]);

#[allow(unsafe_op_in_unsafe_fn)]
impl SimdVector for Portable {
    const WIDTH: usize = 4;
    const ROWS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 4 };

    #[inline(always)]
    unsafe fn splat(x: f32) -> Self {
        Self([x; 4])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(from.cast::<[f32; 4]>().read())
    }

    #[inline(always)]
    unsafe fn load_pairs(from: *const u32) -> [Self; 2] {
        let pairs = from.cast::<[u32; 4]>().read();
        [
            Self(pairs.map(|pair| f32::from_bits(pair << 16))),
            Self(pairs.map(|pair| f32::from_bits(pair & HIGH_HALF))),
        ]
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const i8) -> Self {
        Self(from.cast::<[i8; 4]>().read().map(f32::from))
    }

    #[inline(always)]
    unsafe fn load_nibbles(from: *const i8) -> [Self; 2] {
        let bytes = from.cast::<[i8; 4]>().read();
        [
            Self(bytes.map(|byte| f32::from(byte << 4 >> 4))),
            Self(bytes.map(|byte| f32::from(byte >> 4))),
        ]
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] * other.0[i]))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        to.cast::<[f32; 4]>().write(self.0);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self {
        // Without the instruction, a fused multiply-add is a slow library call.
        Self(std::array::from_fn(|i| {
            if cfg!(target_arch = "aarch64") {
                self.0[i].mul_add(factor.0[i], term.0[i])
            } else {
                self.0[i] * factor.0[i] + term.0[i]
            }
        }))
    }

    #[inline(always)]
    unsafe fn sums(vectors: [Self; 4]) -> [f32; 4] {
        vectors.map(|Self([a, b, c, d])| (a + c) + (b + d))
    }
}

/// Asks for a cache line that will be read soon. The address need not be valid.
#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and x86-64 always has SSE.
    unsafe {
        _mm_prefetch(_address.cast(), _MM_HINT_T1);
    }
}
