"""The socket, the hand-over of frames, receipts and displays."""
