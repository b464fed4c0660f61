"""A Django site with the recipes' views and models.  It connects by PG* variables."""

import os

import django
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection, models, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from recipes import run_recipe

from pg_streams import AsyncStreams, Streams

database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}
settings.configure(
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {**database, "NAME": os.getenv("PGDATABASE", "postgres")}},
    MIDDLEWARE=["django.middleware.gzip.GZipMiddleware"],
    LOGGING_CONFIG=None,  # errors go to stderr
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
)
django.setup()


def model(name, table):
    meta = type("Meta", (), {"app_label": "shop", "db_table": table})
    fields = {"id": models.AutoField(primary_key=True), "item": models.TextField()}
    return type(name, (models.Model,), {"Meta": meta, "__module__": __name__, **fields})


NAMES = {
    "Order": model("Order", "orders"),
    "Invoice": model("Invoice", "invoices"),
    "connection": connection,
    "transaction": transaction,
    "StreamingHttpResponse": StreamingHttpResponse,
}
urlpatterns = []


def asgi():
    names = {**NAMES, "streams": AsyncStreams()}
    run_recipe("Events from Django under ASGI", names)
    urlpatterns.append(path("answers/<id>", names["answer"]))
    return ASGIHandler()


def wsgi():
    def order(request, item):
        names["place"](item)
        return HttpResponse()

    names = {**NAMES, "streams": Streams()}
    run_recipe("Events from Django under gunicorn", names)
    run_recipe("Django", names)
    urlpatterns.extend(
        [path("answers/<id>", names["answer"]), path("order/<item>", order)]
    )
    return WSGIHandler()
