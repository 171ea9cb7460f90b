"""Pictures that the tests draw."""

import base64
import io

from PIL import Image, ImageDraw


def drawn(colour, shape="square"):
    picture = Image.new("RGB", (224, 224), "white")
    canvas = ImageDraw.Draw(picture)
    {"square": canvas.rectangle, "circle": canvas.ellipse}[shape]((40, 40, 184, 184), colour)
    return picture


def png(colour):
    drawn(colour).save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def encoded(colour):
    return base64.b64encode(png(colour)).decode()


def data_url(colour):
    return f"data:image/png;base64,{encoded(colour)}"


def asking(url, text="What is this?"):
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return [{"role": "user", "content": parts}]
