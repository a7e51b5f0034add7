//! A pooling model's tokenizer, which puts its own special tokens around a text or a pair of texts.

use serde_json::{Value, json};
use tokenizers::{EncodeInput, Tokenizer, TruncationParams};

use crate::chat::load_tokenizer;
use crate::model::text_files::{TOKENIZER, TOKENIZER_CONFIG, TextFiles};

/// Older BERT models have only this file, with one token on each line.
pub(super) const VOCABULARY: &str = "vocab.txt";

/// One input of a pooling model.
pub struct Tokens {
    pub(super) ids: Vec<u32>,
    /// For each token, which text of a pair it is from.
    pub(super) types: Vec<u32>,
}

impl Tokens {
    pub fn count(&self) -> usize {
        self.ids.len()
    }
}

/// With `truncate_at`, the longer text of a pair loses its end first.
pub(super) fn open(texts: &TextFiles, truncate_at: Option<usize>) -> Result<Tokenizer, String> {
    let config = texts.json(TOKENIZER_CONFIG)?;
    let mut tokenizer = match (texts.get(TOKENIZER), texts.get(VOCABULARY)) {
        (Some(text), _) => load_tokenizer(text, &config)?,
        (_, Some(words)) => load_tokenizer(&word_piece(words, &config)?.to_string(), &config)?,
        _ => return Err(format!("it has neither {TOKENIZER} nor {VOCABULARY}")),
    };
    // `[SEP]` in a model's reply must stay text.
    tokenizer.set_encode_special_tokens(true);
    let truncation = truncate_at.map(|max_length| TruncationParams {
        max_length,
        ..TruncationParams::default()
    });
    tokenizer
        .with_truncation(truncation)
        .map_err(|error| error.to_string())?;
    Ok(tokenizer)
}

pub(super) fn encode(tokenizer: &Tokenizer, texts: EncodeInput) -> tokenizers::Result<Tokens> {
    let encoded = tokenizer.encode_fast(texts, true)?;
    // A SentencePiece vocabulary has the special tokens among its pieces, so a text can still spell one.
    let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
    let unknown = ["<unk>", "[UNK]"]
        .iter()
        .find_map(|token| tokenizer.token_to_id(token));
    let ids = encoded
        .get_ids()
        .iter()
        .zip(encoded.get_special_tokens_mask());
    let ids = ids.map(|(id, &is_inserted)| match (added.get(id), unknown) {
        (Some(token), Some(unknown)) if token.special && is_inserted == 0 => unknown,
        _ => *id,
    });
    Ok(Tokens {
        ids: ids.collect(),
        types: encoded.get_type_ids().to_vec(),
    })
}

/// The `tokenizer.json` of a BERT with this vocabulary.
fn word_piece(words: &str, config: &Value) -> Result<Value, String> {
    let entries = words.lines().zip(0..);
    let vocabulary: Value = entries.map(|(word, id): (_, u32)| (word, id)).collect();
    let special = |token: &str| match vocabulary.get(token) {
        Some(id) => Ok(json!([token, id])),
        None => Err(format!("{VOCABULARY} lacks {token}")),
    };
    Ok(json!({
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": config["tokenize_chinese_chars"] != false,
            "strip_accents": config["strip_accents"],
            "lowercase": config["do_lower_case"] != false,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": special("[SEP]")?, "cls": special("[CLS]")?},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }))
}
