//! The replies that are not sampled: a turn's given ones, a script's and a person's.

use std::collections::HashMap;

use coevo_agents::GivenReply;
use coevo_language::{Given, Request, RequestId};

use super::participants::Participants;
use super::trajectory::Response;
use crate::{Error, Result};

/// Takes the request's given replies, for local weights to score. `responses` are the episode's so far.
pub(super) fn take_given(
    request: &mut Request,
    responses: &HashMap<RequestId, Response>,
) -> Vec<GivenReply> {
    let Some(given) = request.given else {
        return Vec::new();
    };
    let to_given = |text| match given {
        Given::ReplyOf {
            request_id,
            sample,
            cut_off,
        } => {
            let calls = responses[&request_id].samples.get(sample);
            match calls.and_then(|calls| calls.first()) {
                Some(sample) => GivenReply::tokens_of(sample, text, cut_off),
                None => GivenReply::text(text, true),
            }
        }
        Given::Text { end_token } => GivenReply::text(text, end_token),
    };
    let texts = request.script.take().into_iter().flatten();
    texts.map(to_given).collect()
}

/// The replies of a script or of the person, if either plays the role.
pub(super) fn take_scripted(
    request: &mut Request,
    participants: &Participants,
) -> Result<Option<Vec<String>>> {
    let is_asked = participants.persons_role == Some(&request.role) && request.given.is_none();
    let Some(person) = participants.person.filter(|_| is_asked) else {
        return Ok(request.script.take());
    };
    match person.reply(&request.messages, request.choices.as_deref()) {
        Some(reply) => Ok(Some(vec![reply])),
        None => Err(Error::Interrupted("the player left".to_owned())),
    }
}
