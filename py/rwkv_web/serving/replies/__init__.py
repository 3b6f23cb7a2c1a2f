"""A generation's deltas, in the shapes of OpenAI's replies and streams."""

from rwkv_web.serving.replies.chat import ChatReply
from rwkv_web.serving.replies.completion import CompletionReply, LegacyLogprobsReply
from rwkv_web.serving.replies.objects import ReplyStream, with_attributes

__all__ = ["ChatReply", "CompletionReply", "LegacyLogprobsReply", "ReplyStream", "with_attributes"]
