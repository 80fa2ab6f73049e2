import base64
import io
import struct
import zlib

import pytest
from PIL import Image

from koda import KodaError
from koda.tools.files.images import MIN_TOKENS
from tests.support.site import Site, make_image


def get_sent_images(server):
    """Return the images of the last request."""
    contents = [
        request["content"] for request in server.requests[-1]["messages"] if isinstance(request["content"], list)
    ]
    urls = [part["image_url"]["url"] for content in contents for part in content if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def set_vision_support(server, supports_images):
    props = server.routes["/props"]
    server.routes["/props"] = lambda body: (
        (props(body) if callable(props) else props) | {"modalities": {"vision": supports_images}}
    )


def test_an_attached_image_is_shrunk_counted_and_saved(make_agent, server, project):
    set_vision_support(server, True)
    (project / "shot.png").write_bytes(make_image((3840, 2160)))
    agent = make_agent(server)
    agent.ask("What is wrong in @shot.png?")
    (image,) = get_sent_images(server)
    assert image.width < 1600
    assert image.width / image.height == pytest.approx(16 / 9, abs=0.01)
    (stored,) = [image for message in agent.conversation.messages for image in message.images]
    assert MIN_TOKENS <= stored.tokens <= agent.session.budget.output_tokens + 1
    agent.close()
    (project / "shot.png").unlink()
    resumed = make_agent(server)
    resumed.resume()
    resumed.ask("And now?")
    assert [item.size for item in get_sent_images(server)] == [image.size]


def test_model_reads_an_image_from_a_file_or_a_url(run_tool, server, serve, project):
    (project / "logo").write_bytes(make_image(kind="webp"))
    assert run_tool("read_file", path="logo").brief == "40x30"
    run_tool("read_file", path=serve(Site).add_page("/a.gif", make_image((8, 9), "gif"), "image/gif"))
    assert [(item.format, item.size) for item in get_sent_images(server)] == [("PNG", (40, 30)), ("PNG", (8, 9))]


def test_images_as_cameras_and_programs_save_them(agent, server, project):
    turned = Image.Exif()
    turned[0x0112] = 6
    turned[0x010F] = "the maker"
    (project / "photo.jpg").write_bytes(make_image(kind="jpeg", exif=turned))
    (project / "icon.png").write_bytes(make_image(mode="RGBA", colour=(0, 0, 0, 0)))
    (project / "scan.png").write_bytes(make_image(mode="I;16", colour=0x8000))
    agent.ask("Compare @photo.jpg @icon.png @scan.png")
    photo, icon, scan = get_sent_images(server)
    assert photo.size == (30, 40)
    assert not photo.getexif()
    assert icon.getpixel((0, 0)) == (255, 255, 255)
    assert scan.getpixel((0, 0)) == (128, 128, 128)


def test_model_without_vision_gets_no_request(agent, run_tool, server, project):
    set_vision_support(server, False)
    (project / "shot.png").write_bytes(make_image())
    with pytest.raises(KodaError, match="this model cannot see images"):
        agent.ask("What is in @shot.png")
    assert server.requests == []
    assert agent.conversation.messages == []
    assert "cannot see images" in run_tool("read_file", path="shot.png").text
    assert get_sent_images(server) == []


def test_a_damaged_or_huge_image_is_refused(run_tool, project):
    small = make_image()
    (project / "torn.png").write_bytes(small[:60])
    header = b"IHDR" + struct.pack(">II", 10_000, 10_000) + small[24:29]
    (project / "huge.png").write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    assert "damaged" in run_tool("read_file", path="torn.png").text
    assert "limit of 80 megapixels" in run_tool("read_file", path="huge.png").text


def test_more_images_than_the_window_holds_are_refused(agent, project):
    for number in range(30):
        (project / f"{number}.png").write_bytes(make_image())
    with pytest.raises(KodaError, match="30 images do not fit"):
        agent.ask(" ".join(f"@{number}.png" for number in range(30)))
